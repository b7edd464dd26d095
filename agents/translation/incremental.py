"""The retranslation of one growing line into one language, with a LocalAgreement commit policy.

Each pass translates the whole source so far, continuing from the committed words. A word is
committed once two consecutive passes agree on it, and enough context follows it.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from surtitle.models.sequences import count_common_prefix
from surtitle.models.translation.base import TranslatedWord, TranslationInput
from surtitle.schemas.events import MAX_TEXT_LENGTH, Update, Word
from surtitle.schemas.transcript import Line

# Later words decide word order and inflection. So a word is committed only once this many source
# words follow the one that it is aligned to, and this many agreed target words follow it.
SOURCE_LOOKAHEAD_WORDS = 2
TARGET_LOOKAHEAD_WORDS = 2
# A shorter source gives the model too little context for any word to be committed.
MIN_SOURCE_WORDS = 7
# Mask-k: these trailing words of an incomplete sentence are hidden, as they predict future input.
MASKED_TAIL_WORDS = 1
# A new word with a lower confidence is not displayed until a second pass agrees on it.
MIN_DISPLAY_CONFIDENCE = 0.4
CONFIDENCE_DECIMALS = 3


class IncrementalTranslation:
    """Turns successive translation hypotheses for one line into `Update` events."""

    def __init__(
        self, language: str, restored_line: Line | None, *, is_belated: bool = False
    ) -> None:
        """Continue from `restored_line`, which a previous owner of the partition emitted.

        `is_belated` means that `language` was requested only after the source line had ended.
        """
        self.language = language
        self.committed_words: list[str] = []
        self.is_final = False
        if restored_line is not None:
            self.committed_words = [word.text for word in restored_line.committed]
            self.is_final = restored_line.final
        self.cost_ms = 0.0
        self._is_belated = is_belated
        # The previous hypothesis after the committed words, and the tentative words on display.
        self._draft_words: list[str] = []
        self._displayed_words: list[TranslatedWord] = []

    def build_input(
        self, source: Update, context: Sequence[tuple[str, str]] = ()
    ) -> TranslationInput:
        """Return the model input for the next pass. `source` is the whole source line so far."""
        return TranslationInput(
            words=[word.text for word in (*source.committed, *source.tentative)],
            source_language=source.language,
            target_language=self.language,
            forced_words=tuple(self.committed_words),
            draft_words=self._draft_words,
            context=context,
            is_language_ambiguous=source.ambiguous,
        )

    def apply_hypothesis(
        self,
        source: Update,
        hypothesis: Sequence[TranslatedWord],
        model_name: str,
        *,
        allows_partial_commit: bool = True,
    ) -> Update:
        """Advance by `hypothesis`, the words after the committed ones, and return the update.

        Without `allows_partial_commit`, nothing is committed until `source` is final.
        """
        hypothesis_texts = [word.text for word in hypothesis]
        tentative: list[TranslatedWord] = []
        if source.final:
            commit_count = len(hypothesis)
        else:
            agreed_count = count_common_prefix(self._draft_words, hypothesis_texts)
            stable_count = _count_stable_words(source, hypothesis, agreed_count)
            display_count = _count_displayable_words(hypothesis, agreed_count)
            commit_count = stable_count if allows_partial_commit else 0
            if hypothesis:
                tentative = self._stabilize_tentative(hypothesis[:display_count], commit_count)

        source_words = [*source.committed, *source.tentative]
        update = replace(
            source,
            language=self.language,
            source_language=source.language,
            index=len(self.committed_words),
            committed=_add_timestamps(hypothesis[:commit_count], source, source_words),
            tentative=_add_timestamps(tentative, source, source_words),
            model=model_name,
            belated=self._is_belated,
            cost_ms=round(self.cost_ms),
            n_source_words=len(source_words),
            epoch_ms=None,
            shift_ms=0,
        )
        self.committed_words += hypothesis_texts[:commit_count]
        self.is_final = source.final
        self._draft_words = hypothesis_texts[commit_count:]
        self._displayed_words = tentative
        return update

    def _stabilize_tentative(
        self, displayable_words: Sequence[TranslatedWord], commit_count: int
    ) -> list[TranslatedWord]:
        """Return the tentative words. Displayed words change only once two passes agree on it."""
        new_texts = [word.text for word in displayable_words]
        displayed_texts = [word.text for word in self._displayed_words]
        mismatch_index = count_common_prefix(displayed_texts, new_texts)
        revises_display = commit_count <= mismatch_index < len(displayed_texts)
        if revises_display:
            is_confirmed = count_common_prefix(self._draft_words, new_texts) > mismatch_index
            if not is_confirmed:
                return self._displayed_words[commit_count:]
        return list(displayable_words[commit_count:])


def _count_stable_words(
    source: Update, hypothesis: Sequence[TranslatedWord], agreed_count: int
) -> int:
    """Return how many leading words of `hypothesis` are safe to commit."""
    source_count = len(source.committed) + len(source.tentative)
    if source_count < MIN_SOURCE_WORDS:
        return 0
    stable_source_count = min(len(source.committed), source_count - SOURCE_LOOKAHEAD_WORDS)
    aligned_count = 0
    for word in hypothesis:
        if word.source_index >= stable_source_count:
            break
        aligned_count += 1
    return max(0, min(aligned_count, agreed_count - TARGET_LOOKAHEAD_WORDS))


def _count_displayable_words(hypothesis: Sequence[TranslatedWord], agreed_count: int) -> int:
    """Return how many leading words of `hypothesis` to display: at least `agreed_count`."""
    max_count = max(agreed_count, len(hypothesis) - MASKED_TAIL_WORDS)
    for index in range(agreed_count, max_count):
        if hypothesis[index].confidence < MIN_DISPLAY_CONFIDENCE:
            return index
    return max_count


def _add_timestamps(
    words: Sequence[TranslatedWord], source: Update, source_words: Sequence[Word]
) -> list[Word]:
    """Give each word the times of its aligned source word, or of the line if it has no words."""
    timed_words = []
    for word in words:
        source_index = None
        start_ms = source.utterance
        end_ms = source.end_ms
        if source_words:
            source_index = min(word.source_index, len(source_words) - 1)
            start_ms = source_words[source_index].start_ms
            end_ms = source_words[source_index].end_ms
        text = word.text[:MAX_TEXT_LENGTH]
        confidence = round(word.confidence, CONFIDENCE_DECIMALS)
        timed_words.append(Word(text, start_ms, end_ms, confidence, link=source_index))
    return timed_words
