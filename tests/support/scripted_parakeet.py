"""A Parakeet model whose network is replaced by a script of token probabilities for each frame."""

import string

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import Unigram
from tokenizers.pre_tokenizers import Metaspace

from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.features import FFT_SIZE, FRAME_SAMPLES, WINDOW_SAMPLES
from surtitle.models.parakeet.layout import EncoderCache
from surtitle.models.parakeet.model import Parakeet
from surtitle.models.parakeet.runtime import StepOutput
from surtitle.models.recognition.requests import StreamCache, TranscriptionRequest
from surtitle.models.runtime.base import TOP_K

UNKNOWN_TOKEN_ID = 0
DEFAULT_PROBABILITY = 0.99
UNSCRIPTED_PROBABILITY = 1e-12
DURATIONS = [0, 1, 2]
# Every token and blank advances the decoder by one frame.
DURATION_PROBABILITIES = [UNSCRIPTED_PROBABILITY, 1, UNSCRIPTED_PROBABILITY]
MEL_BIN_COUNT = 4


def make_config(token_texts):
    """Return a config whose vocabulary is the unknown token, `token_texts` and the blank."""
    return ParakeetConfig(
        checkpoint_directory="",
        layer_count=1,
        width=1,
        head_count=1,
        convolution_size=1,
        input_scale=1,
        predictor_layer_count=1,
        predictor_width=1,
        blank_token_id=len(token_texts) + 1,
        durations=DURATIONS,
        token_texts=["", *token_texts, ""],
        mel_filters=np.ones((FFT_SIZE // 2 + 1, MEL_BIN_COUNT)).tolist(),
    )


class ScriptedFrames:
    """`EncodedFrames` that look up the predictions of each row in a `ScriptedRuntime`."""

    def __init__(self, runtime, chunks):
        self._runtime = runtime
        self._frames = np.concatenate(
            [chunk.start_frame + np.arange(chunk.frame_count) for chunk in chunks]
        )
        self.row_offsets = np.cumsum([0, *(chunk.frame_count for chunk in chunks)])

    def run_step(self, rows, token_ids, states, probe_token_ids):
        self._runtime.step_count += 1
        predictions = map(self._runtime.predict_tokens, self._frames[rows], token_ids, strict=True)
        logprobs = np.log(list(predictions))
        top_token_ids = np.argsort(-logprobs)[:, :TOP_K]
        return StepOutput(
            top_token_ids=top_token_ids,
            top_logprobs=np.take_along_axis(logprobs, top_token_ids, axis=1),
            probe_logprobs=np.take_along_axis(logprobs, probe_token_ids, axis=1),
            duration_logprobs=np.log([DURATION_PROBABILITIES] * len(rows)),
            next_states=states.copy(),
        )


class ScriptedRuntime:
    """A `ParakeetRuntime` that ignores the audio.

    Each entry of `script` is one frame: a token's text, probabilities by token text, or None for
    a blank. After a period, the frames in `skipped_frames` are blanks.
    """

    max_batch_size = 2

    def __init__(self, script, skipped_frames=()):
        self._script = [
            {entry: DEFAULT_PROBABILITY} if isinstance(entry, str) else entry or {}
            for entry in script
        ]
        self._skipped_frames = skipped_frames
        scripted_texts = {text for entry in self._script for text in entry}
        self.config = make_config(sorted({*scripted_texts, *string.ascii_letters, " ", ","}))
        self.chunks = []
        self.step_count = 0

    def create_cache(self):
        return EncoderCache(storage=None)

    def run_encoder(self, chunks):
        self.chunks += chunks
        return ScriptedFrames(self, chunks)

    def predict_tokens(self, frame, last_token_id):
        """Return the probability of each token ID. The blank has the unscripted remainder."""
        token_texts = self.config.token_texts
        probabilities = np.full(len(token_texts), UNSCRIPTED_PROBABILITY)
        is_skipped = frame in self._skipped_frames and token_texts[last_token_id] == "."
        if frame < len(self._script) and not is_skipped:
            for text, probability in self._script[frame].items():
                probabilities[token_texts.index(text)] = probability
        probabilities[self.config.blank_token_id] = 1 - probabilities.sum()
        return probabilities


def create_scripted_parakeet(script, skipped_frames=()):
    """Return a model that runs `ScriptedRuntime`. Its tokenizer minimizes the token count."""
    runtime = ScriptedRuntime(script, skipped_frames)
    pieces = [text.replace(" ", "▁") for text in runtime.config.token_texts[1:-1]]
    vocabulary = [(piece, -1.0) for piece in ["<unk>", *pieces]]
    tokenizer = Tokenizer(Unigram(vocabulary, UNKNOWN_TOKEN_ID))
    tokenizer.pre_tokenizer = Metaspace()
    return Parakeet("scripted", runtime.config, tokenizer, runtime)


def make_request(frame_count, language="en", **request_fields):
    """Return a request whose audio has `frame_count` encoder frames."""
    audio = np.zeros(frame_count * FRAME_SAMPLES + WINDOW_SAMPLES, np.float32)
    return TranscriptionRequest(audio=audio, language=language, **request_fields)


def join_texts(words):
    return "".join(word.text for word in words)


class ScriptedStream:
    """Runs passes over one stream, and commits words as the ASR stage does."""

    def __init__(self, model, lexicon=None):
        self._model = model
        self._lexicon = lexicon
        self.cache = StreamCache()
        self.committed_words = []

    def run_pass(self, frame_count, commit_count=0, is_complete=False):
        """Return the text of a pass over `frame_count` frames, and commit its first words."""
        request = make_request(
            frame_count,
            forced_words=tuple(self.committed_words),
            new_words_from_ms=self.committed_words[-1].end_ms if self.committed_words else 0,
            is_complete=is_complete,
            lexicon=self._lexicon,
            cache=self.cache,
        )
        (hypothesis,) = self._model.transcribe([request])
        self.committed_words += hypothesis.words[:commit_count]
        return join_texts(hypothesis.words)
