groups:
  - name: hinstream
    rules:
      - alert: HinstreamDown
        expr: up{job="hinstream"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "The worker does not respond, or rejects Prometheus's token." }

      - alert: HinstreamNotReady
        expr: hinstream_ready == 0
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "The worker is not reading its input; /readyz says why." }

      - alert: HinstreamStalled
        expr: hinstream_stalled == 1
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "The worker makes no progress; /readyz names the stage." }

      - alert: HinstreamFallingBehind
        expr: hinstream_input_lag_seconds > 300 and deriv(hinstream_input_lag_seconds[10m]) >= 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Input has waited over five minutes, and the lag is not shrinking." }

      - alert: HinstreamSlowFeed
        expr: histogram_quantile(0.99, rate(hinstream_event_to_feed_seconds_bucket[10m])) > 120
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Events take over two minutes to reach the feeds." }

      - alert: HinstreamRejectingEvents
        expr: >-
          sum without (kind, outcome) (rate(hinstream_events_total{outcome="rejected"}[5m]))
          / sum without (kind, outcome) (rate(hinstream_events_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over 5% of events are rejected; /rejected gives the reasons." }

      - alert: HinstreamCheckpointOverdue
        expr: hinstream_checkpoint_age_seconds > 600 and hinstream_unsaved_windows > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "No checkpoint has been written for ten minutes; check the disk." }

      - alert: HinstreamAccuracyDropped
        # The last hour against the last day, once the hour has enough labels to be significant.
        expr: >-
          sum without (result) (increase(hinstream_scored_labels_total{result="correct"}[1h]))
          / (sum without (result) (increase(hinstream_scored_labels_total[1h])) >= 200)
          < sum without (result) (increase(hinstream_scored_labels_total{result="correct"}[1d]))
          / sum without (result) (increase(hinstream_scored_labels_total[1d])) - 0.1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Live accuracy is ten points below the last day's." }

      - alert: HinstreamPathWaiting
        expr: hinstream_waiting_paths > 0 and hinstream_windows_total > 0
        for: 1h
        labels: { severity: info }
        annotations: { summary: "A live path names a type or relation that does not exist; /stats says which." }

      - alert: HinstreamPathSuspended
        expr: hinstream_path_suspended == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The live path {{ $labels.path }} is suspended; /status says why." }

      - alert: HinstreamTimeJumpHeld
        expr: hinstream_held_time_jump == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "An event is dated far ahead of the others; /status gives the time." }

      - alert: HinstreamJobFailing
        expr: hinstream_job_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The last run of the job {{ $labels.name }} failed; /jobs says why." }
