apiVersion: 1
providers:
  - { name: Surtitle, type: file, options: { path: /etc/grafana/dashboards } }
