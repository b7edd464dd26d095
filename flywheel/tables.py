"""The names of the ClickHouse tables and views. Their schemas are in `migrations`."""

LINE_TABLE = "line_log"
CORRECTION_TABLE = "correction_log"
SPEECH_TABLE = "speech_log"
HINT_TABLE = "hint_log"
RATING_TABLE = "rating_log"
TRIAL_TABLE = "trial_log"
LOAD_TABLE = "load_log"
EXAMPLE_TABLE = "example_log"
DATASET_TABLE = "dataset_log"
ERASURE_TABLE = "erasure_log"
RUN_TABLE = "run_log"
META_TABLE = "meta"
CORRECTIONS_VIEW = "corrections"

# The tables whose rows expire after `retention_days`.
EXPIRING_TABLES = (
    LINE_TABLE,
    CORRECTION_TABLE,
    SPEECH_TABLE,
    HINT_TABLE,
    RATING_TABLE,
    TRIAL_TABLE,
    LOAD_TABLE,
)
