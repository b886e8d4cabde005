# For `promtool test rules`: of two workers, each alert must fire for the failing one only.
rule_files: [../../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="hinstream", instance="healthy"}', values: 1+0x400 }
      - { series: 'up{job="hinstream", instance="failing"}', values: 0+0x400 }
      - { series: 'hinstream_ready{instance="healthy"}', values: 1+0x400 }
      - { series: 'hinstream_ready{instance="failing"}', values: 0+0x400 }
      - { series: 'hinstream_input_lag_seconds{instance="healthy"}', values: 90000-100x400 }
      - { series: 'hinstream_input_lag_records{instance="healthy"}', values: 20000+1000x400 }
      - { series: 'hinstream_input_lag_seconds{instance="failing"}', values: 0+60x400 }
      - { series: 'hinstream_input_lag_records{instance="failing"}', values: 49+0x400 }
      - { series: 'hinstream_stalled{instance="healthy"}', values: 0+0x388 1+0x11 }
      - { series: 'hinstream_stalled{instance="failing"}', values: 0+0x380 1+0x20 }
      - { series: 'hinstream_path_suspended{instance="healthy", path="a-b-a"}', values: 0+0x400 }
      - { series: 'hinstream_path_suspended{instance="failing", path="a-b-a"}', values: 1+0x400 }
      - { series: 'hinstream_held_time_jump{instance="healthy"}', values: 0+0x380 1+0x20 }
      - { series: 'hinstream_held_time_jump{instance="failing"}', values: 0+0x300 1+0x100 }
      - { series: 'hinstream_event_to_feed_seconds_bucket{instance="healthy", le="120.0"}', values: 0+60x400 }
      - { series: 'hinstream_event_to_feed_seconds_bucket{instance="healthy", le="+Inf"}', values: 0+60x400 }
      - { series: 'hinstream_event_to_feed_seconds_bucket{instance="failing", le="120.0"}', values: 0+0x400 }
      - { series: 'hinstream_event_to_feed_seconds_bucket{instance="failing", le="300.0"}', values: 0+1x400 }
      - { series: 'hinstream_event_to_feed_seconds_bucket{instance="failing", le="+Inf"}', values: 0+1x400 }
      - { series: 'hinstream_events_total{instance="healthy", kind="edge", outcome="accepted"}', values: 0+99x400 }
      - { series: 'hinstream_events_total{instance="healthy", kind="unknown", outcome="rejected"}', values: 0+1x400 }
      - { series: 'hinstream_events_total{instance="failing", kind="edge", outcome="accepted"}', values: 0+90x400 }
      - { series: 'hinstream_events_total{instance="failing", kind="unknown", outcome="rejected"}', values: 0+10x400 }
      - { series: 'hinstream_checkpoint_age_seconds{instance="healthy"}', values: 0+60x400 }
      - { series: 'hinstream_unsaved_windows{instance="healthy"}', values: 0+0x400 }
      - { series: 'hinstream_checkpoint_age_seconds{instance="failing"}', values: 0+60x400 }
      - { series: 'hinstream_unsaved_windows{instance="failing"}', values: 0+60x400 }
      - { series: 'hinstream_scored_labels_total{instance="healthy", result="correct"}', values: 0+6x400 }
      - { series: 'hinstream_scored_labels_total{instance="healthy", result="wrong"}', values: 0+4x400 }
      - { series: 'hinstream_scored_labels_total{instance="failing", result="correct"}', values: 0+9x300 2705+5x100 }
      - { series: 'hinstream_scored_labels_total{instance="failing", result="wrong"}', values: 0+1x300 305+5x100 }
      - { series: 'hinstream_waiting_paths{instance="healthy"}', values: 1+0x400 }
      - { series: 'hinstream_windows_total{instance="healthy"}', values: 0+0x400 }
      - { series: 'hinstream_waiting_paths{instance="failing"}', values: 1+0x400 }
      - { series: 'hinstream_windows_total{instance="failing"}', values: 0+1x400 }
      - { series: 'hinstream_job_failing{instance="healthy", name="areas"}', values: 0+0x380 1+0x20 }
      - { series: 'hinstream_job_failing{instance="failing", name="areas"}', values: 0+0x300 1+0x100 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 390m
        exp_samples:
          - { labels: '{instance="failing"}', value: 12 }
