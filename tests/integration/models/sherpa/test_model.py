"""The sherpa-onnx recognizer, on the real library and a transducer that maps tones to tokens."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import sherpa_onnx
from structlog.testing import capture_logs

from surtitle.audio.pcm import SAMPLES_PER_MS
from surtitle.models.errors import ModelError
from surtitle.models.recognition.lexicon import Lexicon
from surtitle.models.recognition.requests import StreamCache, TimedWord, TranscriptionRequest
from surtitle.models.sherpa import model
from surtitle.models.sherpa.model import load_sherpa_recognizer
from tests.support.tone_transducer import (
    TOKEN_INTERVAL_MS,
    TONE_MS,
    UPPERCASE_TOKENS,
    synthesize_tokens,
    write_tone_transducer,
)

SCRIPT = "the Sur title . _ 这 这 这 的 ， sir sir and _ _ with 头 发 I I "
TEXT = " the Surtitle.这这这的， sir sir and with头发 I I"
COMMIT_DELAY_MS = 1200
WINDOW_MS = 3000


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_tone_transducer(tmp_path_factory.mktemp("mixed"))


@pytest.fixture(scope="module")
def recognizer(model_directory):
    return load_sherpa_recognizer(str(model_directory))


@pytest.fixture(scope="module")
def uppercase_recognizer(tmp_path_factory):
    directory = write_tone_transducer(tmp_path_factory.mktemp("uppercase"), UPPERCASE_TOKENS)
    return load_sherpa_recognizer(str(directory))


def transcribe(recognizer, audio, language="zh", **fields):
    request = TranscriptionRequest(audio=audio, language=language, **fields)
    return recognizer.transcribe([request])[0].words


def join_words(words):
    return "".join(word.text for word in words)


def get_spans(words):
    return [(word.text, word.start_ms, word.end_ms) for word in words]


def shift_words(words, shift_ms):
    return [
        word._replace(start_ms=word.start_ms + shift_ms, end_ms=word.end_ms + shift_ms)
        for word in words
    ]


def spy_on_engine(monkeypatch, method_name):
    """Return a list that receives the argument and the result of each call of the method."""
    calls = []
    method = getattr(sherpa_onnx.OnlineRecognizer, method_name)

    def record_call(engine, argument):
        calls.append((argument, method(engine, argument)))
        return calls[-1][1]

    monkeypatch.setattr(sherpa_onnx.OnlineRecognizer, method_name, record_call)
    return calls


class LiveStream:
    """Appends audio to a window, commits the words that are old enough, and trims the window."""

    def __init__(self, recognizer):
        self.recognizer = recognizer
        self.audio = np.zeros(0, np.float32)
        self.committed_words = []
        self.new_words_from_ms = 0
        self.cache = StreamCache()

    def push_segment(self, audio, step_ms):
        self.new_words_from_ms = len(self.audio) // SAMPLES_PER_MS
        step = step_ms * SAMPLES_PER_MS
        for index in range(0, len(audio), step):
            self.push_audio(audio[index : index + step], is_complete=index + step >= len(audio))

    def push_audio(self, samples, *, is_complete):
        self.audio = np.concatenate([self.audio, samples])
        end_ms = len(self.audio) // SAMPLES_PER_MS
        start_ms = max(0, min(self.new_words_from_ms, end_ms - WINDOW_MS))
        forced_words = [word for word in self.committed_words if word.start_ms >= start_ms]
        words = transcribe(
            self.recognizer,
            self.audio[start_ms * SAMPLES_PER_MS :],
            window_start_ms=start_ms,
            forced_words=shift_words(forced_words, -start_ms),
            new_words_from_ms=self.new_words_from_ms - start_ms,
            is_complete=is_complete,
            cache=self.cache,
        )
        words = shift_words(words, start_ms)
        if not is_complete:
            words = [word for word in words[:-1] if word.end_ms <= end_ms - COMMIT_DELAY_MS]
        self.committed_words += words
        if words:
            self.new_words_from_ms = words[-1].end_ms


def test_words_have_exact_text_and_times(recognizer):
    words = transcribe(recognizer, synthesize_tokens("_ Sur title . 这 们 ， _ the"))
    assert get_spans(words) == [
        (" Surtitle.", 240, 720),
        ("这", 960, 1200),
        ("们，", 1200, 1440),
        (" the", 1920, 2160),
    ]


def test_confidence_is_the_model_probability(recognizer):
    words = transcribe(recognizer, synthesize_tokens("头 发|法"))
    assert [word.confidence for word in words] == pytest.approx([1, 0.622], abs=0.001)


def test_traditional_characters_depend_on_their_neighbors(recognizer):
    words = transcribe(recognizer, synthesize_tokens("这 头 发 ， 发"), "zh-TW")
    assert [word.text for word in words] == ["這", "頭", "髮，", "發"]


def test_uppercase_model_gets_sentence_case(uppercase_recognizer):
    audio = synthesize_tokens("THE SIR <0xC3> <0xA9> AND I", UPPERCASE_TOKENS)
    assert join_words(transcribe(uppercase_recognizer, audio, "en")) == " The siré and I"


@pytest.mark.parametrize("sample_count", [0, 5, 16_000])
def test_silence_has_no_words(recognizer, sample_count):
    assert transcribe(recognizer, np.zeros(sample_count, np.float32)) == []


@pytest.mark.parametrize("silence_count", [2, 3])
def test_complete_request_flushes_the_last_chunk(recognizer, silence_count):
    audio = synthesize_tokens("the" + " _" * silence_count + " and")
    audio = audio[: (TONE_MS - TOKEN_INTERVAL_MS) * SAMPLES_PER_MS]
    cache = StreamCache()
    assert join_words(transcribe(recognizer, audio, is_complete=False, cache=cache)) == " the"
    assert join_words(transcribe(recognizer, audio, cache=cache)) == " the and"


def test_repeated_complete_request_returns_the_same_words(recognizer):
    audio = synthesize_tokens(SCRIPT)
    cache = StreamCache()
    assert join_words(transcribe(recognizer, audio, cache=cache)) == TEXT
    assert join_words(transcribe(recognizer, audio, cache=cache)) == TEXT


@pytest.mark.parametrize("step_ms", [70, 480, 2500])
def test_trimmed_segments_match_one_pass(recognizer, step_ms):
    audio = synthesize_tokens(SCRIPT * 2)
    stream = LiveStream(recognizer)
    for _ in range(3):
        stream.push_segment(audio, step_ms)
    assert join_words(stream.committed_words) == TEXT * 6
    assert get_spans(stream.committed_words) == get_spans(transcribe(recognizer, stream.audio))


def test_each_chunk_is_decoded_once(recognizer, monkeypatch):
    calls = spy_on_engine(monkeypatch, "decode_streams")
    audio = synthesize_tokens(SCRIPT * 2)
    transcribe(recognizer, audio)
    one_pass_count = len(calls)
    LiveStream(recognizer).push_segment(audio, step_ms=100)
    assert len(calls) == 2 * one_pass_count


def test_endless_segment_keeps_all_words_with_a_bounded_result(recognizer, monkeypatch):
    monkeypatch.setattr(model, "MAX_STREAM_DURATION_MS", 3000)
    calls = spy_on_engine(monkeypatch, "get_result_all")
    stream = LiveStream(recognizer)
    stream.push_segment(synthesize_tokens(SCRIPT * 20), step_ms=330)
    assert join_words(stream.committed_words) == TEXT * 20
    assert max(len(result.tokens) for _, result in calls) < 2 * len(SCRIPT.split())


@pytest.mark.parametrize("offset_ms", [-200, 0, 130])
def test_new_cache_continues_any_forced_prefix(recognizer, offset_ms):
    audio = synthesize_tokens(f"_ {SCRIPT}")
    words = transcribe(recognizer, audio)
    for forced_count in range(1, len(words) + 1):
        forced_words = shift_words(words[:forced_count], offset_ms)
        new_words = transcribe(
            recognizer, audio, forced_words=forced_words, new_words_from_ms=forced_words[-1].end_ms
        )
        assert join_words(new_words) == join_words(words[forced_count:])


def test_forced_words_may_end_after_the_replayed_audio(recognizer):
    audio = synthesize_tokens(SCRIPT * 2)
    stream = LiveStream(recognizer)
    stream.committed_words = transcribe(recognizer, audio)[:20]
    stream.new_words_from_ms = stream.committed_words[-1].end_ms
    for samples in np.split(audio, 40):
        stream.push_audio(samples, is_complete=False)
    stream.push_audio(audio[:0], is_complete=True)
    assert join_words(stream.committed_words) == TEXT * 2


def test_cache_of_another_model_is_replaced(recognizer):
    words = transcribe(
        recognizer,
        synthesize_tokens("the sir and with"),
        window_start_ms=3_600_000,
        forced_words=[TimedWord(" The", 0, 200, 0.9), TimedWord(" sure,", 200, 450, 0.4)],
        new_words_from_ms=450,
        cache=StreamCache("other", object()),
    )
    assert get_spans(words) == [(" and", 480, 720), (" with", 720, 960)]


def test_batch_matches_single_requests(recognizer, monkeypatch):
    requests = [
        TranscriptionRequest(
            audio=synthesize_tokens("_ " * index + "头 发|法 " + SCRIPT),
            language="zh",
            is_complete=index % 2 == 0,
            lexicon=Lexicon(["头法"]) if index % 3 == 0 else None,
        )
        for index in range(model.MAX_BATCH_SIZE)
    ]
    expected = [
        transcribe(
            recognizer, request.audio, is_complete=request.is_complete, lexicon=request.lexicon
        )
        for request in requests
    ]
    calls = spy_on_engine(monkeypatch, "decode_streams")
    assert [hypothesis.words for hypothesis in recognizer.transcribe(requests)] == expected
    assert len(calls[0][0]) == len(requests)


def test_threads_share_one_recognizer(recognizer):
    def transcribe_live(step_ms):
        stream = LiveStream(recognizer)
        stream.push_segment(synthesize_tokens(SCRIPT * 2), step_ms)
        return join_words(stream.committed_words)

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(transcribe_live, [100, 200, 300, 400])) == [TEXT * 2] * 4


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([], " Surtitle头发 the"),
        (["sirtitle", "头法"], " sirtitle头法 the"),
        (["頭法"], " Surtitle头法 the"),
        (["#sirtitle/头:法"], " sirtitle头法 the"),
    ],
)
def test_glossary_term_wins_an_ambiguity(recognizer, terms, expected):
    audio = synthesize_tokens("Sur|sir title 头 发|法 the")
    assert join_words(transcribe(recognizer, audio, lexicon=Lexicon(terms))) == expected


def test_glossary_term_is_boosted_in_the_case_of_the_model(uppercase_recognizer):
    audio = synthesize_tokens("SUR|SIR TITLE 头 发|法", UPPERCASE_TOKENS)
    words = transcribe(uppercase_recognizer, audio, lexicon=Lexicon(["Sirtitle", "头法"]))
    assert join_words(words) == " Sirtitle头法"


def test_term_without_tokens_is_logged_and_not_boosted(recognizer):
    with capture_logs() as logs:
        words = transcribe(recognizer, synthesize_tokens("发|法"), lexicon=Lexicon(["法国"]))
    assert join_words(words) == "发"
    assert [entry["skipped_count"] for entry in logs] == [1]


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["▁的", "▁这", "▁们", "▁THE", "▁AND", "▁WITH"], ["en", "zh", "zh-TW"]),
        (["的", "这", "们", "A", "B"], ["zh", "zh-TW"]),
        (["▁und", "▁nicht", "▁the"], ["de"]),
    ],
)
def test_languages_follow_from_the_tokens(tmp_path, tokens, expected):
    directory = write_tone_transducer(tmp_path, tokens)
    assert load_sherpa_recognizer(str(directory)).capabilities.languages == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"decode_chunk_len": None}, "use a streaming model"),
        ({"model_type": "EncDecRNNTBPEModel"}, "has model_type 'EncDecRNNTBPEModel'"),
        ({"tokens": ["a", "b"]}, "has the tokens of none of"),
    ],
)
def test_unsupported_model_raises_model_error(tmp_path, overrides, message):
    with pytest.raises(ModelError, match=message):
        load_sherpa_recognizer(str(write_tone_transducer(tmp_path, **overrides)))


@pytest.mark.parametrize("file_name", ["encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt"])
def test_git_lfs_pointer_raises_model_error(tmp_path, file_name):
    (write_tone_transducer(tmp_path) / file_name).write_text("version https://git-lfs\nsize 5\n")
    with pytest.raises(ModelError, match=str(tmp_path)):
        load_sherpa_recognizer(str(tmp_path))


def test_onnxruntime_runs_in_the_same_process(recognizer, model_directory):
    session = onnxruntime.InferenceSession(model_directory / "decoder.onnx")
    assert join_words(transcribe(recognizer, synthesize_tokens(SCRIPT))) == TEXT
    assert not session.run(None, {"y": np.ones((1, 2), np.int64)})[0].any()
