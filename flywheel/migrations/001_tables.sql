-- A replay inserts duplicates. ReplacingMergeTree keeps one row per key, and the views use FINAL.
-- Replaced parts may contain erased text, so they are removed at once and merged parts are fsynced.
CREATE TABLE IF NOT EXISTS line_log (
    tenant LowCardinality(String), meeting String, track String, utterance Int64,
    language LowCardinality(String), source_language LowCardinality(String),
    person String, speaker String, text String CODEC(ZSTD), model LowCardinality(String),
    n_words UInt16, speech_ms UInt32, confidence Float32, delay_ms Int32, cost_ms UInt32,
    at_ms Int64, at DateTime('UTC') MATERIALIZED intDiv(at_ms, 1000)
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(toDateTime(intDiv(utterance, 1000), 'UTC'))
ORDER BY (tenant, utterance, meeting, track, source_language, language)
SETTINGS fsync_after_insert = 1, old_parts_lifetime = 0, min_rows_to_fsync_after_merge = 1;

CREATE TABLE IF NOT EXISTS correction_log (
    tenant LowCardinality(String), meeting String, track String, utterance Int64,
    language LowCardinality(String), text String,
    at_ms Int64, at DateTime('UTC') MATERIALIZED intDiv(at_ms, 1000)
) ENGINE = ReplacingMergeTree(at_ms) ORDER BY (tenant, utterance, meeting, track, language)
SETTINGS fsync_after_insert = 1, old_parts_lifetime = 0, min_rows_to_fsync_after_merge = 1;

CREATE TABLE IF NOT EXISTS speech_log (
    tenant LowCardinality(String), meeting String, track String, utterance Int64, person String,
    language LowCardinality(String), model LowCardinality(String),
    n_words UInt16, n_fillers UInt16, n_stumbles UInt16, speech_ms UInt32,
    pitch_range Nullable(Float32), energy_db Nullable(Float32),
    at_ms Int64, at DateTime('UTC') MATERIALIZED intDiv(at_ms, 1000)
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(toDateTime(intDiv(utterance, 1000), 'UTC'))
ORDER BY (tenant, utterance, meeting, track)
SETTINGS fsync_after_insert = 1, old_parts_lifetime = 0, min_rows_to_fsync_after_merge = 1;

CREATE TABLE IF NOT EXISTS hint_log (
    tenant LowCardinality(String), meeting String, track String, person String,
    type LowCardinality(String), severity LowCardinality(String), model LowCardinality(String),
    message String, actionable_tip String,
    at_ms Int64, at DateTime('UTC') MATERIALIZED intDiv(at_ms, 1000)
) ENGINE = ReplacingMergeTree ORDER BY (tenant, at_ms, meeting, person, type)
SETTINGS fsync_after_insert = 1, old_parts_lifetime = 0, min_rows_to_fsync_after_merge = 1;

CREATE TABLE IF NOT EXISTS rating_log (
    tenant LowCardinality(String), meeting String, person String,
    hint_at_ms Int64, hint_type LowCardinality(String), helpful Bool,
    at_ms Int64, at DateTime('UTC') MATERIALIZED intDiv(at_ms, 1000)
) ENGINE = ReplacingMergeTree(at_ms) ORDER BY (tenant, hint_at_ms, meeting, person, hint_type)
SETTINGS fsync_after_insert = 1, old_parts_lifetime = 0, min_rows_to_fsync_after_merge = 1;

CREATE TABLE IF NOT EXISTS trial_log (
    tenant LowCardinality(String), meeting String, track String, utterance Int64,
    model LowCardinality(String), failed Bool, took_ms Float32, served_took_ms Float32,
    at_ms Int64, at DateTime('UTC') MATERIALIZED intDiv(at_ms, 1000)
) ENGINE = ReplacingMergeTree ORDER BY (tenant, model, utterance, meeting, track)
SETTINGS old_parts_lifetime = 0, min_rows_to_fsync_after_merge = 1;

CREATE TABLE IF NOT EXISTS load_log (
    stage LowCardinality(String), worker String, level UInt8, lag_ms UInt32,
    at_ms Int64, at DateTime('UTC') MATERIALIZED intDiv(at_ms, 1000)
) ENGINE = ReplacingMergeTree ORDER BY (at_ms, stage, worker);

-- Imported examples and teacher proposals. `labelled_by` is `import` or the teacher model's name.
CREATE TABLE IF NOT EXISTS example_log (
    tenant LowCardinality(String), task LowCardinality(String), meeting String, person String,
    source String, correction String, machine String, labelled_by LowCardinality(String), at_ms Int64
) ENGINE = ReplacingMergeTree(at_ms) ORDER BY (tenant, task, meeting, source, correction)
SETTINGS fsync_after_insert = 1, old_parts_lifetime = 0, min_rows_to_fsync_after_merge = 1;

-- Curated and redacted examples. `meeting` and `person` are keyed hashes.
CREATE TABLE IF NOT EXISTS dataset_log (
    tenant LowCardinality(String), task LowCardinality(String), version String,
    split LowCardinality(String), meeting String, person String,
    source String, correction String, machine String, labelled_by LowCardinality(String)
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, task, version, split, meeting, person, source, correction)
SETTINGS fsync_after_insert = 1, old_parts_lifetime = 0, min_rows_to_fsync_after_merge = 1;

-- Notifies concurrent training runs of an erasure. Either `meeting` or `person` is a keyed hash.
CREATE TABLE IF NOT EXISTS erasure_log (
    tenant LowCardinality(String), meeting String, person String,
    id UUID DEFAULT generateUUIDv4(), at DateTime('UTC') DEFAULT now()
) ENGINE = MergeTree ORDER BY tenant TTL at + INTERVAL 30 DAY
SETTINGS fsync_after_insert = 1;

CREATE TABLE IF NOT EXISTS run_log (
    tenant LowCardinality(String), task LowCardinality(String), dataset String, plan String,
    outcome LowCardinality(String), reason String, model String, at_ms Int64
) ENGINE = ReplacingMergeTree ORDER BY (tenant, task, at_ms)
SETTINGS fsync_after_insert = 1;

CREATE VIEW IF NOT EXISTS lines AS SELECT *, at FROM line_log FINAL;

CREATE VIEW IF NOT EXISTS speech AS SELECT *, at FROM speech_log FINAL;

CREATE VIEW IF NOT EXISTS trials AS SELECT *, at FROM trial_log FINAL;

CREATE VIEW IF NOT EXISTS load AS SELECT *, at FROM load_log FINAL;

CREATE VIEW IF NOT EXISTS runs AS SELECT * FROM run_log FINAL WHERE outcome != 'registered';

CREATE VIEW IF NOT EXISTS corrections AS
SELECT l.tenant AS tenant, l.meeting AS meeting, l.track AS track, l.utterance AS utterance,
    l.language AS language, l.source_language AS source_language, l.person AS person,
    l.model AS model, l.text AS machine, c.text AS correction, l.at AS at
FROM (
    SELECT *, at FROM line_log FINAL
    WHERE (tenant, utterance) IN (SELECT tenant, utterance FROM correction_log)
) AS l
JOIN (SELECT * FROM correction_log FINAL) AS c
    ON l.tenant = c.tenant AND l.utterance = c.utterance AND l.meeting = c.meeting
    AND l.track = c.track AND if(l.source_language = '', '', l.language) = c.language;

CREATE VIEW IF NOT EXISTS hints AS
SELECT h.tenant AS tenant, h.meeting AS meeting, h.person AS person, type, severity, model, message,
    actionable_tip, h.at AS at, if(r.at_ms = 0, NULL, helpful) AS helpful
FROM (SELECT *, at FROM hint_log FINAL) AS h
LEFT JOIN (SELECT * FROM rating_log FINAL) AS r
    ON h.tenant = r.tenant AND h.at_ms = r.hint_at_ms AND h.meeting = r.meeting
    AND h.person = r.person AND h.type = r.hint_type;
