global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: hinstream
    authorization: { credentials_file: /run/secrets/hinstream-token }
    static_configs:
      - targets: ["worker:6066"]
