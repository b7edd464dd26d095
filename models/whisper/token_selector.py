"""Greedy token selection for Whisper, with stopping rules based on the cross-attention peak."""

from collections.abc import Sequence

from surtitle.models.config import ModelConfig
from surtitle.models.runtime.base import DecoderOutput
from surtitle.models.speculative_decoding import DecodingStep
from surtitle.models.whisper.loop_detector import STALL_TOKEN_COUNT, LoopDetector
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN, is_punctuation, is_word_start

# A word whose attention peak is this close to the end of incomplete audio is still being spoken.
AUDIO_END_MARGIN_FRAMES = 6
# The padding frames after the audio that the search for the attention peak includes.
PEAK_SEARCH_PADDING_FRAMES = 5

# The end token is overridden if this much speech remains and another token is probable enough.
MIN_REMAINING_SPEECH_FRAMES = 50
MIN_CONTINUATION_LOGPROB = -4.0

# A repetition loop is left if this much speech remains and another word is probable enough.
MIN_SPEECH_AFTER_LOOP_FRAMES = 15
MIN_LOOP_EXIT_LOGPROB = -6.0
# An attention peak further behind the decoder's position is on audio that it has transcribed.
MAX_LOOP_EXIT_LAG_FRAMES = 40
# An exit is probable only between two repetitions, so a loop continues for one more phrase.
MAX_STALLED_TOKEN_COUNT = STALL_TOKEN_COUNT + 6

# No ideograph lasts this long, so a larger jump of the attention peak indicates a pause.
MAX_IDEOGRAPH_FRAMES = 35
PUNCTUATION_MARKS = {mark.encode() for mark in ",.?，。？"}
# Whisper imitates the style of its prefix, so once it omits punctuation it never resumes it. A mark
# therefore gets a log probability bonus that grows with the tokens since the last mark. The bonus
# is negative for the first few tokens, and highest at a pause. After a punctuated prompt, it is
# positive at a pause only.
PUNCTUATION_BONUS_PER_TOKEN = 0.15
ZERO_BONUS_TOKEN_COUNT = 5
MAX_PUNCTUATION_BONUS = 2.0
PAUSE_PUNCTUATION_BONUS = 4.0

# Represents the preceding text in word boundary checks that depend only on the token.
PLACEHOLDER_WORD = "a"


class TokenSelector:
    """Selects the tokens of one pass, and tracks the decoder's position in the audio."""

    def __init__(
        self,
        config: ModelConfig,
        forced_words: Sequence[str],
        audio_columns: range,
        trailing_silence_frames: int,
        *,
        is_complete: bool,
        has_punctuated_prompt: bool,
    ) -> None:
        """`audio_columns` are the cross-attention columns of the audio after `forced_words`."""
        self._config = config
        self._audio_columns = audio_columns
        self._is_complete = is_complete
        self._max_punctuation_bonus = 0.0 if has_punctuated_prompt else MAX_PUNCTUATION_BONUS
        self._last_forced_word = forced_words[-1] if forced_words else ""
        self._unpunctuated_count = _count_trailing_unpunctuated_words(forced_words)
        self._speech_end_column = audio_columns.stop - trailing_silence_frames
        self.loop_detector = LoopDetector(audio_columns.start)

    def select_token(self, steps: list[DecodingStep], output: DecoderOutput) -> int | None:
        """Return the token that follows `steps`, or None to stop generating."""
        logprobs = self._get_allowed_logprobs(output, is_first_token=not steps)
        if not logprobs:
            return None
        attention_peak = self._find_attention_peak(output)
        token_id = self._select_with_punctuation_bonus(logprobs, steps, attention_peak)
        if self.loop_detector.is_looping:
            exit_id = self._select_loop_exit(logprobs, attention_peak)
            if exit_id is not None and self.loop_detector.try_exit_loop():
                token_id = exit_id
            elif self.loop_detector.stalled_token_count >= MAX_STALLED_TOKEN_COUNT:
                return None
        if token_id == self._config.end_token_id:
            continuation_id = self._find_continuation(logprobs, steps)
            if continuation_id is None:
                return None
            token_id = continuation_id

        piece = self._config.token_bytes[token_id]
        if is_punctuation(piece):
            self._unpunctuated_count = 0
        else:
            self._unpunctuated_count += 1

        is_near_audio_end = attention_peak >= self._audio_columns.stop - AUDIO_END_MARGIN_FRAMES
        if is_near_audio_end and not self._is_complete and _can_start_word(PLACEHOLDER_WORD, piece):
            return None

        self.loop_detector.add_token(token_id, attention_peak)
        return token_id

    def _select_loop_exit(self, logprobs: dict[int, float], attention_peak: int) -> int | None:
        """Return a word that leaves the repetition loop for the speech after it, if there is one.

        Whisper cannot count a long run of one phrase, and may repeat it while attending beyond it.
        """
        if self._speech_end_column - attention_peak < MIN_SPEECH_AFTER_LOOP_FRAMES:
            return None
        if self.loop_detector.furthest_column - attention_peak > MAX_LOOP_EXIT_LAG_FRAMES:
            return None
        looped_words = {
            self._config.token_bytes[token_id].strip().lower()
            for token_id in self.loop_detector.looped_token_ids
        }
        for token_id, logprob in logprobs.items():
            piece = self._config.token_bytes[token_id]
            if not piece or is_punctuation(piece) or piece.strip().lower() in looped_words:
                continue
            if logprob > MIN_LOOP_EXIT_LOGPROB and _can_start_word(PLACEHOLDER_WORD, piece):
                return token_id
        return None

    def _get_allowed_logprobs(
        self, output: DecoderOutput, *, is_first_token: bool
    ) -> dict[int, float]:
        """Return the log probability of each allowed top token, in descending order."""
        logprobs = {}
        for token_id, logprob in zip(output.top_token_ids, output.top_logprobs, strict=True):
            if self._is_allowed(token_id, is_first_token=is_first_token):
                logprobs[token_id] = logprob
        return logprobs

    def _is_allowed(self, token_id: int, *, is_first_token: bool) -> bool:
        """Return whether `token_id` is the end token, or text that extends no forced word."""
        if token_id == self._config.end_token_id:
            return True
        piece = self._config.token_bytes[token_id]
        if not piece:
            return False
        # A committed word cannot be extended, so the first token must start a new word.
        return not is_first_token or _can_start_word(self._last_forced_word, piece)

    def _find_attention_peak(self, output: DecoderOutput) -> int:
        """Return the cross-attention column with the highest weight."""
        start_column = self._audio_columns.start
        end_column = self._audio_columns.stop + PEAK_SEARCH_PADDING_FRAMES
        attention = output.cross_attention[start_column:end_column]
        return start_column + int(attention.argmax())

    def _select_with_punctuation_bonus(
        self, logprobs: dict[int, float], steps: list[DecodingStep], attention_peak: int
    ) -> int:
        """Return the most probable token, or the most probable mark if its bonus ranks it first."""
        best_id = next(iter(logprobs))
        if not steps or self._unpunctuated_count == 0:
            return best_id
        mark_id = self._find_punctuation_mark(logprobs)
        if mark_id is None:
            return best_id
        is_utterance_end = self._is_complete and best_id == self._config.end_token_id
        if is_utterance_end or self._is_pause_after_ideograph(steps[-1], attention_peak):
            bonus = PAUSE_PUNCTUATION_BONUS
        else:
            excess_count = self._unpunctuated_count - ZERO_BONUS_TOKEN_COUNT
            bonus = min(self._max_punctuation_bonus, excess_count * PUNCTUATION_BONUS_PER_TOKEN)
        return mark_id if logprobs[mark_id] + bonus > logprobs[best_id] else best_id

    def _find_punctuation_mark(self, logprobs: dict[int, float]) -> int | None:
        """Return the most probable token that is in `PUNCTUATION_MARKS`, if any."""
        for token_id in logprobs:
            if self._config.token_bytes[token_id] in PUNCTUATION_MARKS:
                return token_id
        return None

    def _is_pause_after_ideograph(self, previous_step: DecodingStep, attention_peak: int) -> bool:
        """Return whether `previous_step` is an ideograph, and `attention_peak` is far past it."""
        if attention_peak - self.loop_detector.furthest_column <= MAX_IDEOGRAPH_FRAMES:
            return False
        previous_piece = self._config.token_bytes[previous_step.token_id]
        previous_text = previous_piece.decode(errors="ignore")
        return UNSPACED_SCRIPT_PATTERN.search(previous_text) is not None

    def _find_continuation(
        self, logprobs: dict[int, float], steps: list[DecodingStep]
    ) -> int | None:
        """Return the token that replaces a premature end token, or None to accept the end."""
        if not steps and not self._last_forced_word:
            return None
        if (
            self._speech_end_column - self.loop_detector.furthest_column
            < MIN_REMAINING_SPEECH_FRAMES
        ):
            return None
        for token_id, logprob in logprobs.items():
            if token_id != self._config.end_token_id and logprob > MIN_CONTINUATION_LOGPROB:
                return token_id
        return None


def _count_trailing_unpunctuated_words(words: Sequence[str]) -> int:
    for word_count, word in enumerate(reversed(words)):
        if not word[-1:].isalnum():
            return word_count
    return len(words)


def _can_start_word(preceding_text: str, piece: bytes) -> bool:
    """Return whether `piece` starts a word. A partial UTF-8 character is assumed to."""
    text = piece.decode(errors="ignore")
    return not text or is_word_start(preceding_text, text)
