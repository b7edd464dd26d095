<!-- A view runs with the invoker's privileges, so its underlying tables are granted too. -->
<clickhouse>
  <users>
    <grafana>
      <password from_env="GRAFANA_PASSWORD"/>
      <networks><ip>::/0</ip></networks>
      <profile>default</profile>
      <grants>
        <query>GRANT SELECT ON surtitle.lines</query>
        <query>GRANT SELECT ON surtitle.line_log</query>
        <query>GRANT SELECT ON surtitle.corrections</query>
        <query>GRANT SELECT ON surtitle.correction_log</query>
        <query>GRANT SELECT ON surtitle.hints</query>
        <query>GRANT SELECT ON surtitle.hint_log</query>
        <query>GRANT SELECT ON surtitle.rating_log</query>
        <query>GRANT SELECT ON surtitle.speech</query>
        <query>GRANT SELECT ON surtitle.speech_log</query>
      </grants>
    </grafana>
  </users>
</clickhouse>
