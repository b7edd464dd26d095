"""The inputs and outputs of a `Recognizer`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from surtitle.models.arrays import FloatArray
from surtitle.models.recognition.lexicon import Lexicon


class TimedWord(NamedTuple):
    """A recognized word. `text` includes its leading space and trailing punctuation."""

    text: str
    start_ms: int
    end_ms: int
    confidence: float

    @property
    def midpoint_ms(self) -> int:
        return (self.start_ms + self.end_ms) // 2


def count_words_before(words: Sequence[TimedWord], time_ms: int) -> int:
    """Return the number of leading `words` whose midpoint is before `time_ms`."""
    for index, word in enumerate(words):
        if word.midpoint_ms >= time_ms:
            return index
    return len(words)


def shift_words(words: Sequence[TimedWord], shift_ms: int) -> list[TimedWord]:
    """Return `words` with `shift_ms` added to their timestamps."""
    return [
        word._replace(start_ms=word.start_ms + shift_ms, end_ms=word.end_ms + shift_ms)
        for word in words
    ]


@dataclass
class StreamCache:
    """The state that a recognizer keeps between its passes over one stream of audio.

    Between two passes, audio may be appended to the window and removed from its start. Any other
    change of the audio or the language requires a new cache.
    """

    model_name: str = ""
    """The recognizer that owns `state`; empty before the first pass."""
    state: Any = None

    def clear(self) -> None:
        self.model_name = ""
        self.state = None

    def get_or_create[State](self, model_name: str, create_state: Callable[[], State]) -> State:
        """Return the state of `model_name`, which replaces that of any other recognizer."""
        if self.model_name != model_name:
            self.state = create_state()
            self.model_name = model_name
        state: State = self.state
        return state


@dataclass(frozen=True, kw_only=True)
class TranscriptionRequest:
    """The input of one recognition pass. Times are relative to the start of `audio`."""

    audio: FloatArray
    """The window: the end of the stream, without its long silences."""
    language: str
    window_start_ms: int = 0
    """The duration of the stream before `audio`."""
    forced_words: Sequence[TimedWord] = ()
    """The committed words in the window, which the hypothesis must continue and not repeat."""
    draft_words: Sequence[str] = ()
    """The expected continuation, for speculative decoding."""
    new_words_from_ms: int = 0
    """The earliest start time of a word after `forced_words`."""
    voiced_until_ms: int = 0
    """The end of the voice activity in `audio`."""
    is_complete: bool = True
    """False if `audio` may end in the middle of a word."""
    translate_to_english: bool = False
    lexicon: Lexicon | None = None
    """The glossary terms to bias recognition toward."""
    cache: StreamCache = field(default_factory=StreamCache)


@dataclass(frozen=True)
class LanguageDetectionRequest:
    """A clip, and the candidate languages to choose among."""

    audio: FloatArray
    languages: Sequence[str]


class Hypothesis(NamedTuple):
    """The result of one recognition pass."""

    words: list[TimedWord]
    """The words after the request's `forced_words`."""
    no_speech_prob: float = 0.0
    """0 if the model has no such estimate, and for a request with `forced_words`."""
    has_repetition_loop: bool = False
    drafted_count: int = 0
    """The number of tokens in the draft."""
    accepted_count: int = 0
    """The number of draft tokens that were accepted."""
