apiVersion: 1
providers:
  - name: hinstream
    type: file
    options: { path: /etc/grafana/dashboards }
