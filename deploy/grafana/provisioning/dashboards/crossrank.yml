apiVersion: 1
providers:
  - name: crossrank
    type: file
    options:
      path: /etc/grafana/dashboards
