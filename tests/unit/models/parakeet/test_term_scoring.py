"""The substitution of glossary terms in Parakeet's hypotheses, in one pass and across passes."""

import pytest

from surtitle.models.parakeet.features import FRAME_MS
from surtitle.models.recognition.lexicon import Lexicon
from surtitle.models.recognition.requests import StreamCache
from tests.support.scripted_parakeet import (
    ScriptedStream,
    create_scripted_parakeet,
    join_texts,
    make_request,
)

# "Ask Jumo docks, please now", in which the audio also allows "Jumodox".
SPLIT_NAME_SCRIPT = [" Ask", " Ju", "mo", {" docks": 0.6, "dox": 0.3}, ",", " please", " now"]
# "Ask Liwayran about it", in which the audio also allows "Li Weiran".
MERGED_NAME_SCRIPT = [" Ask", " Li", {"way": 0.6, " Wei": 0.3}, "ran", " about", " it"]


def transcribe_script(script, terms, is_complete=True):
    request = make_request(len(script), lexicon=Lexicon(terms), is_complete=is_complete)
    (hypothesis,) = create_scripted_parakeet(script).transcribe([request])
    return hypothesis.words


def test_term_replaces_phrase_and_keeps_its_span_and_punctuation():
    words = transcribe_script(SPLIT_NAME_SCRIPT, ["Jumodox"])

    assert join_texts(words) == " Ask Jumodox, please now"
    assert (words[1].start_ms, words[1].end_ms) == (FRAME_MS, 4 * FRAME_MS)


def test_similar_term_without_acoustic_support_is_not_substituted():
    words = transcribe_script(SPLIT_NAME_SCRIPT, ["Jumodax"])

    assert join_texts(words) == " Ask Jumo docks, please now"


def test_last_word_of_incomplete_audio_is_not_replaced():
    words = transcribe_script(SPLIT_NAME_SCRIPT[:4], ["Jumodox"], is_complete=False)

    assert join_texts(words) == " Ask Jumo docks"


@pytest.mark.parametrize("term", ["Jumodõx", "Jumodox®"])
def test_term_with_unknown_diacritic_or_symbol_is_substituted(term):
    assert join_texts(transcribe_script(SPLIT_NAME_SCRIPT, [term])) == f" Ask {term}, please now"


def test_terms_in_unknown_scripts_do_not_displace_other_terms():
    # The pinyin of the Chinese term has the same phonetic key as the first term.
    words = transcribe_script(MERGED_NAME_SCRIPT, ["Li Weiran", "李蔚然", "Москва", "🙂"])

    assert join_texts(words) == " Ask Li Weiran about it"


def test_each_request_in_batch_uses_its_own_lexicon():
    frame_count = len(SPLIT_NAME_SCRIPT)
    requests = [make_request(frame_count), make_request(frame_count, lexicon=Lexicon(["Jumodox"]))]

    hypotheses = create_scripted_parakeet(SPLIT_NAME_SCRIPT).transcribe(requests)

    assert [hypothesis.words[1].text for hypothesis in hypotheses] == [" Jumo", " Jumodox,"]


def test_later_pass_runs_only_greedy_steps_for_cached_margins():
    model = create_scripted_parakeet(SPLIT_NAME_SCRIPT)
    stream = ScriptedStream(model, Lexicon(["Jumodox"]))
    frame_count = len(SPLIT_NAME_SCRIPT)
    stream.run_pass(frame_count, commit_count=1)
    model.runtime.step_count = 0

    assert stream.run_pass(frame_count) == " Jumodox, please now"
    assert model.runtime.step_count == frame_count - 1


@pytest.mark.parametrize("loses_cache", [False, True])
def test_rest_of_partially_committed_term_is_returned_once(loses_cache):
    stream = ScriptedStream(create_scripted_parakeet(MERGED_NAME_SCRIPT), Lexicon(["Li Weiran"]))
    frame_count = len(MERGED_NAME_SCRIPT)
    assert stream.run_pass(frame_count, commit_count=2) == " Ask Li Weiran about it"
    if loses_cache:
        stream.cache = StreamCache()

    assert stream.run_pass(frame_count) == " Weiran about it"
    assert stream.run_pass(frame_count, commit_count=1) == " Weiran about it"
    assert stream.run_pass(frame_count, is_complete=True) == " about it"


def test_term_does_not_repeat_its_committed_start():
    script = [" De", {" De": 0.1}, {" Pesel": 0.6, "pezil": 0.3}, " agrees"]
    stream = ScriptedStream(create_scripted_parakeet(script), Lexicon(["Depezil"]))
    stream.run_pass(frame_count=1, commit_count=1)

    assert stream.run_pass(len(script)) == " Pesel agrees"
