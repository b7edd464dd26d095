"""The state that Parakeet keeps between its passes over one stream.

A pass encodes the frames after the last committed word again, together with the new ones. Earlier
frames are read from the cache, so the boundary never splits a word. Times are on the stream's
clock, which starts with the audio of the first request.
"""

from collections import deque

from surtitle.audio.pcm import SAMPLES_PER_MS
from surtitle.models.parakeet.decoding import DecoderState
from surtitle.models.parakeet.features import FRAME_MS, FeatureStream
from surtitle.models.parakeet.layout import EncoderCache, EncoderChunk
from surtitle.models.parakeet.term_scoring import MarginKey
from surtitle.models.parakeet.words import DecodedWord
from surtitle.models.recognition.forced_prefix import drop_forced_words
from surtitle.models.recognition.requests import TimedWord, TranscriptionRequest, shift_words
from surtitle.text.words import normalize_word

MAX_DOUBLED_WORD_COUNT = 3


class ParakeetStream:
    """One stream's features, encoder cache and decoder state."""

    def __init__(
        self,
        features: FeatureStream,
        encoder_cache: EncoderCache,
        decoder_state: DecoderState,
        origin_ms: int,
    ) -> None:
        """`origin_ms` is the `window_start_ms` of the first request."""
        self.decoder_state = decoder_state
        """The state after the last committed word."""
        self.term_margins: dict[MarginKey, float] = {}
        self._features = features
        self._encoder_cache = encoder_cache
        self._origin_ms = origin_ms
        self._sample_count = 0
        self._committed_texts: deque[str] = deque(maxlen=MAX_DOUBLED_WORD_COUNT)
        self._words: list[DecodedWord] | None = None
        """The words of the previous pass, or None before the first pass."""

    def begin_pass(self, request: TranscriptionRequest) -> EncoderChunk | None:
        """Consume the request's new audio and commits. Return the frames to encode, if any."""
        window_start_ms = self._get_window_start_ms(request)
        new_audio = request.audio[self._sample_count - window_start_ms * SAMPLES_PER_MS :]
        self._sample_count += len(new_audio)
        encoded_frame_count = self._features.frame_count
        self._features.push_audio(new_audio)
        if self._words is not None:
            self._advance_decoder(self._words, window_start_ms + request.new_words_from_ms)

        start_frame = min(self.decoder_state.frame, encoded_frame_count)
        end_frame = self._features.frame_count
        if end_frame <= start_frame:
            return None
        features = self._features.get_features(start_frame)
        return EncoderChunk(features, start_frame, end_frame - start_frame, self._encoder_cache)

    def end_pass(self, request: TranscriptionRequest, words: list[DecodedWord]) -> list[TimedWord]:
        """Store the pass's `words`, and return the uncommitted ones with window times."""
        is_first_pass = self._words is None
        if not is_first_pass:
            words = self._get_pending_term_words() + words[self._count_doubled_words(words) :]
        self._words = words
        timed_words = shift_words(
            [word.word for word in words], -self._get_window_start_ms(request)
        )
        if is_first_pass:
            # The window can begin with words that another model or worker committed.
            new_words = drop_forced_words(timed_words, request)
            prefix_count = len(words) - len(new_words)
            if prefix_count > 0:
                self.decoder_state = words[prefix_count - 1].next_state
            self._words = words[prefix_count:]
            return new_words
        return timed_words

    def _get_pending_term_words(self) -> list[DecodedWord]:
        """Return the rest of a partially committed glossary term, which the decoder has passed.

        All words of a substituted term have the state after the phrase that they replace.
        """
        return [word for word in self._words or () if word.next_state is self.decoder_state]

    def _count_doubled_words(self, words: list[DecodedWord]) -> int:
        """Return how many leading `words` repeat the last committed ones in error.

        With more audio after it, a word can move from the cached frames into the re-encoded
        ones. A spoken repetition differs by having been in the previous pass too.
        """
        if not self._words:
            return 0
        committed_texts = list(self._committed_texts)
        texts = [normalize_word(word.word.text) for word in words]
        previous_texts = [normalize_word(word.word.text) for word in self._words]
        for count in range(min(len(committed_texts), len(texts)), 0, -1):
            repeated_texts = committed_texts[-count:]
            if texts[:count] == repeated_texts and previous_texts[0] != repeated_texts[0]:
                return count
        return 0

    def _get_window_start_ms(self, request: TranscriptionRequest) -> int:
        return request.window_start_ms - self._origin_ms

    def _advance_decoder(self, words: list[DecodedWord], new_words_from_ms: int) -> None:
        """Move the decoder past the committed `words`, and past any skipped audio."""
        for word in words:
            if word.word.end_ms > new_words_from_ms:
                break
            self.decoder_state = word.next_state
            self._committed_texts.append(normalize_word(word.word.text))
        self._words = [word for word in words if word.word.end_ms > new_words_from_ms]
        if not self._words:
            frame = max(self.decoder_state.frame, new_words_from_ms // FRAME_MS)
            self.decoder_state = self.decoder_state._replace(frame=frame)
