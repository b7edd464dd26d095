groups:
  - name: surtitle
    rules:
      - alert: CaptionsLate
        expr: histogram_quantile(0.95, sum by (le) (rate(surtitle_caption_age_seconds_bucket[5m]))) > 1.5
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The p95 caption age exceeds 1.5 s. Add ASR workers." }
      - alert: StageLagging
        expr: max by (stage) (surtitle_lag_seconds{stage!="sink"}) > 3
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.stage }} lags by more than 3 s. Add workers." }
      - alert: QualityReduced
        expr: max by (stage) (surtitle_load_level{stage=~"asr|translation"}) >= 3
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.stage }} runs at reduced quality because of load. Add workers." }
      - alert: SpeakersRefused
        expr: sum(increase(surtitle_refused_total[5m])) > 0
        labels: { severity: warning }
        annotations: { summary: "Admission control is rejecting speakers. Add ASR workers, or raise a quota." }
      - alert: ModelErrors
        expr: sum by (stage) (increase(surtitle_model_errors_total[10m])) > 5
        labels: { severity: critical }
        annotations: { summary: "A model in {{ $labels.stage }} fails repeatedly. See its logs." }
      - alert: StageErrors
        expr: sum by (stage) (increase(surtitle_stage_errors_total[10m])) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.stage }} had an internal error. See its logs." }
      - alert: DeadLetters
        expr: sum by (stage) (increase(surtitle_dead_letters_total[10m])) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.stage }} receives invalid records. See the dead-letters topic." }
      - alert: StoreDown
        expr: sum(increase(surtitle_store_errors_total[2m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Inserts into ClickHouse fail. The topics retain the records for 7 days." }
      - alert: ModelRolledBack
        expr: sum(increase(surtitle_rollbacks_total[1h])) > 0
        labels: { severity: warning }
        annotations: { summary: "The rollout controller rolled back a model. See the sink's logs." }
      - alert: CorrectionsRising
        expr: |
          sum(increase(surtitle_corrections_total[6h])) / sum(increase(surtitle_lines_total[6h]))
            > 2 * sum(increase(surtitle_corrections_total[7d])) / sum(increase(surtitle_lines_total[7d]))
          and sum(increase(surtitle_corrections_total[6h])) > 20
        labels: { severity: warning }
        annotations: { summary: "The correction rate is over twice its 7-day average. A model may have regressed." }
      - alert: ProcessDown
        expr: up{job="surtitle"} == 0 or absent(up{job="surtitle"})
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "A Surtitle process does not respond to scrapes." }
