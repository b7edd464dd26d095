"""The translation stage with chat models: a llama.cpp server and a local checkpoint."""

import socket
from typing import NamedTuple

import pytest

from surtitle.agents.translation.routing import RouteKey
from surtitle.app.model_provider import ModelProvider
from surtitle.models.llm.openai import OpenAIChatModel
from surtitle.models.translation.llm import LlmTranslator
from surtitle.schemas.events import Status, Update
from surtitle.settings import Settings
from tests.support.chat_models import ChatExchange, RecordingChatModel
from tests.support.events import EPOCH_MS
from tests.support.tiny_models import save_causal_lm
from tests.support.translation import COMPLETION_WAIT_MS, start_translation_stage
from tests.support.updates import get_final_texts, make_updates

# Chat model requests time out on the real clock.
pytestmark = pytest.mark.live

FIRST_SENTENCE = "Good morning."
SECOND_SENTENCE = "Thank you very much."
SENTENCE_INTERVAL_MS = 5000


class LlamaRun(NamedTuple):
    """The stage's translations, and its last exchange with the model."""

    updates: list[Update]
    last_exchange: ChatExchange


@pytest.fixture(scope="module")
def llama_run(llama_url):
    """The outcome of translating two sentences into French through llama.cpp."""
    settings = Settings(llm_url=llama_url, llm="small", routes={"en-fr": ["llm"]})
    translator = ModelProvider(settings).load_route(RouteKey("en", "fr"))
    chat_model = RecordingChatModel(translator.chat_model)
    driver = start_translation_stage(lambda route_key: LlmTranslator(chat_model), ["fr"])
    for index, sentence in enumerate([FIRST_SENTENCE, SECOND_SENTENCE]):
        start_ms = EPOCH_MS + SENTENCE_INTERVAL_MS * index
        driver.play(make_updates(sentence, start_ms))
        driver.advance(COMPLETION_WAIT_MS)
    return LlamaRun(driver.get_events(Update), chat_model.exchanges[-1])


@pytest.fixture
def refusing_url():
    """The URL of a local port that is bound but not listening, so that it refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        _, port = bound_socket.getsockname()
        yield f"http://127.0.0.1:{port}/v1"


def test_system_prompt_names_target_language(llama_run):
    system_message = llama_run.last_exchange.messages[0]

    assert "French" in system_message["content"]


def test_prompt_includes_previous_sentence_and_its_translation(llama_run):
    first_translation, _ = get_final_texts(llama_run.updates)
    turns = [message["content"] for message in llama_run.last_exchange.messages[1:]]

    assert turns == [FIRST_SENTENCE, first_translation, SECOND_SENTENCE]


def test_translation_is_first_line_of_reply(llama_run):
    _, second_translation = get_final_texts(llama_run.updates)
    first_reply_line = llama_run.last_exchange.reply.strip().split("\n")[0]

    assert second_translation.split() == first_reply_line.split()


def test_chat_model_commits_no_words_before_line_is_final(llama_run):
    partial_updates = [update for update in llama_run.updates if not update.final]

    assert all(update.model == "small" for update in partial_updates)
    assert not any(update.committed for update in partial_updates)


def test_unreachable_server_reports_gap_and_releases_input(refusing_url):
    translator = LlmTranslator(OpenAIChatModel("absent", refusing_url, api_key=None))
    driver = start_translation_stage(lambda route_key: translator)
    driver.play(make_updates("Hello there."))
    driver.advance(COMPLETION_WAIT_MS)

    assert [status.kind for status in driver.get_events(Status)] == ["gap"]
    assert driver.retained_count == 0


def test_causal_checkpoint_on_cpu_translates_only_final_lines(tmp_path):
    checkpoint_path = str(save_causal_lm(tmp_path))
    model_provider = ModelProvider(Settings(routes={"en-zh": [checkpoint_path]}))
    driver = start_translation_stage(model_provider.load_route, ["zh"])
    driver.play(make_updates("Hello there."), frame_ms=700)
    driver.advance(COMPLETION_WAIT_MS)

    (update,) = driver.events
    assert update.final
    assert update.model == checkpoint_path
