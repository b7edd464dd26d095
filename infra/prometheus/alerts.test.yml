# Run with `promtool test rules alerts.test.yml`.
# Each test checks that an alert is inactive on healthy input, and fires on unhealthy input.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'surtitle_caption_age_seconds_bucket{le="1.5"}', values: 0+100x20 2000+50x39 }
      - { series: 'surtitle_caption_age_seconds_bucket{le="3"}', values: 0+100x60 }
      - { series: 'surtitle_caption_age_seconds_bucket{le="+Inf"}', values: 0+100x60 }
    alert_rule_test:
      - { eval_time: 20m, alertname: CaptionsLate, exp_alerts: [] }
      - eval_time: 60m
        alertname: CaptionsLate
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The p95 caption age exceeds 1.5 s. Add ASR workers." }
  - interval: 1m
    input_series:
      - { series: 'surtitle_lag_seconds{stage="asr"}', values: 0x20 9x39 }
      - { series: 'surtitle_lag_seconds{stage="sink"}', values: 9x60 }
    alert_rule_test:
      - { eval_time: 20m, alertname: StageLagging, exp_alerts: [] }
      - eval_time: 60m
        alertname: StageLagging
        exp_alerts:
          - exp_labels: { stage: asr, severity: critical }
            exp_annotations: { summary: "asr lags by more than 3 s. Add workers." }
  - interval: 1m
    input_series:
      - { series: 'surtitle_load_level{stage="asr"}', values: 2x20 3x39 }
    alert_rule_test:
      - { eval_time: 20m, alertname: QualityReduced, exp_alerts: [] }
      - eval_time: 60m
        alertname: QualityReduced
        exp_alerts:
          - exp_labels: { stage: asr, severity: warning }
            exp_annotations: { summary: "asr runs at reduced quality because of load. Add workers." }
  - interval: 1m
    input_series:
      - { series: 'surtitle_refused_total{stage="asr"}', values: 0x20 1+1x39 }
    alert_rule_test:
      - { eval_time: 20m, alertname: SpeakersRefused, exp_alerts: [] }
      - eval_time: 60m
        alertname: SpeakersRefused
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Admission control is rejecting speakers. Add ASR workers, or raise a quota." }
  - interval: 1m
    input_series:
      - { series: 'surtitle_model_errors_total{stage="asr"}', values: 0x20 1+2x39 }
    alert_rule_test:
      - { eval_time: 20m, alertname: ModelErrors, exp_alerts: [] }
      - eval_time: 60m
        alertname: ModelErrors
        exp_alerts:
          - exp_labels: { stage: asr, severity: critical }
            exp_annotations: { summary: "A model in asr fails repeatedly. See its logs." }
  - interval: 1m
    input_series:
      - { series: 'surtitle_stage_errors_total{stage="asr"}', values: 0x54 1x5 }
    alert_rule_test:
      - { eval_time: 20m, alertname: StageErrors, exp_alerts: [] }
      - eval_time: 60m
        alertname: StageErrors
        exp_alerts:
          - exp_labels: { stage: asr, severity: critical }
            exp_annotations: { summary: "asr had an internal error. See its logs." }
  - interval: 1m
    input_series:
      - { series: 'surtitle_dead_letters_total{stage="asr"}', values: 0x20 1+1x39 }
    alert_rule_test:
      - { eval_time: 20m, alertname: DeadLetters, exp_alerts: [] }
      - eval_time: 60m
        alertname: DeadLetters
        exp_alerts:
          - exp_labels: { stage: asr, severity: warning }
            exp_annotations: { summary: "asr receives invalid records. See the dead-letters topic." }
  - interval: 1m
    input_series:
      - { series: 'surtitle_store_errors_total', values: 0x20 1+20x39 }
    alert_rule_test:
      - { eval_time: 20m, alertname: StoreDown, exp_alerts: [] }
      - eval_time: 60m
        alertname: StoreDown
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Inserts into ClickHouse fail. The topics retain the records for 7 days." }
  - interval: 1m
    input_series:
      - { series: 'surtitle_rollbacks_total', values: 0x20 1x39 }
    alert_rule_test:
      - { eval_time: 20m, alertname: ModelRolledBack, exp_alerts: [] }
      - eval_time: 60m
        alertname: ModelRolledBack
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The rollout controller rolled back a model. See the sink's logs." }
  - interval: 1h
    input_series:
      - { series: 'surtitle_lines_total', values: 0+100x60 }
      - { series: 'surtitle_corrections_total', values: 0+1x50 80+30x9 }
    alert_rule_test:
      - { eval_time: 20h, alertname: CorrectionsRising, exp_alerts: [] }
      - eval_time: 60h
        alertname: CorrectionsRising
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The correction rate is over twice its 7-day average. A model may have regressed." }
  - interval: 1m
    input_series:
      - { series: 'up{job="surtitle"}', values: 1x20 0x39 }
    alert_rule_test:
      - { eval_time: 20m, alertname: ProcessDown, exp_alerts: [] }
      - eval_time: 60m
        alertname: ProcessDown
        exp_alerts:
          - exp_labels: { job: surtitle, severity: critical }
            exp_annotations: { summary: "A Surtitle process does not respond to scrapes." }
