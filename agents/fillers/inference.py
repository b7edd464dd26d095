"""Runs the filler classifier on an event's words, with tenant and personal filler lists."""

from collections.abc import Sequence
from typing import cast

from surtitle.models.fillers.classifier import FillerClassifier
from surtitle.models.fillers.features import SpokenWord
from surtitle.models.fillers.lexicon import INDUSTRY_FILLERS
from surtitle.schemas.coaching import FillerKind
from surtitle.schemas.events import Word
from surtitle.schemas.tenants import TenantConfig

type WordLabels = list[FillerKind | None]


def classify_words(
    model: FillerClassifier,
    words: Sequence[Word],
    tenant: TenantConfig,
    personal_fillers: Sequence[str] = (),
) -> WordLabels:
    """Return the disfluency label of each of one speaker's `words`, or None for a fluent word."""
    industry_fillers = INDUSTRY_FILLERS[tenant.industry] if tenant.industry else ()
    custom_fillers = [*industry_fillers, *tenant.fillers, *personal_fillers]
    spoken_words = [SpokenWord(word.text, word.start_ms, word.end_ms) for word in words]
    # The models package cannot import FillerKind, so it returns the same values as plain strings.
    return cast(WordLabels, model.classify(spoken_words, custom_fillers))
