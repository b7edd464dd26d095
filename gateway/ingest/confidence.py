"""The confidence that the Deepgram and Jitsi protocols report for a whole result."""

from collections.abc import Sequence

from surtitle.schemas.events import Word


def compute_mean_confidence(words: Sequence[Word]) -> float:
    """Return the mean confidence of `words`, or 0 if there are none."""
    if not words:
        return 0.0
    return sum(word.confidence for word in words) / len(words)
