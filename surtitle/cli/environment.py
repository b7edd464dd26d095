"""Environment variables that configure third-party libraries, which read them on import."""

import os

LIBRARY_ENVIRONMENT = {
    # The scheduler already runs one job on each core.
    "OPENBLAS_NUM_THREADS": "1",
    # `surtitle.models.progress` reports downloads.
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_VERBOSITY": "error",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def configure_libraries() -> None:
    """Set each library variable that the user has not set."""
    for name, value in LIBRARY_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
