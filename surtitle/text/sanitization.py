"""Makes untrusted text safe for terminals and line-based file formats."""

import re

# C0 and C1 control characters, and the Unicode line and paragraph separators.
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def replace_control_characters(text: str) -> str:
    """Replace control characters with spaces, so `text` cannot inject escapes or line breaks."""
    return _CONTROL_CHARACTER_PATTERN.sub(" ", text)
