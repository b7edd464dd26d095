"""The exception for model failures, and one-line summaries of third-party errors."""

from surtitle.errors import SurtitleError

MAX_SUMMARY_LENGTH = 200


class ModelError(SurtitleError):
    """A model cannot be loaded, or does not support a request."""


def summarize_error(error: Exception) -> str:
    """Return the truncated first line of the message of `error`, or its `repr` if it has none."""
    first_line = str(error).strip().partition("\n")[0]
    if not first_line:
        return repr(error)
    return first_line[:MAX_SUMMARY_LENGTH]
