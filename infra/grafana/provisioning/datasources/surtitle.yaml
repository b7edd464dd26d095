apiVersion: 1
datasources:
  - { name: Prometheus, uid: prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090" }
  - name: ClickHouse
    uid: clickhouse
    type: grafana-clickhouse-datasource
    jsonData: { host: clickhouse, port: 8123, protocol: http, username: grafana, defaultDatabase: surtitle }
    secureJsonData: { password: $GRAFANA_PASSWORD }
