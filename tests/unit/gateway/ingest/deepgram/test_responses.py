"""The conversion of updates to Deepgram's responses."""

from surtitle.gateway.ingest.deepgram.options import ListenOptions
from surtitle.gateway.ingest.deepgram.responses import ResponseBuilder
from surtitle.schemas.events import Update, Word
from tests.support.deepgram import join_final_transcripts

EPOCH_MS = 1_000_000
FINAL_UPDATE = Update(
    meeting="m",
    track="t",
    utterance=EPOCH_MS,
    end_ms=EPOCH_MS + 1200,
    language="en",
    index=0,
    committed=[
        Word(" Good", EPOCH_MS, EPOCH_MS + 400, 0.9),
        Word(" morning.", EPOCH_MS + 400, EPOCH_MS + 1000, 0.7),
    ],
    final=True,
    model="asr",
)


def test_redelivered_final_update_produces_no_response():
    builder = ResponseBuilder(ListenOptions(), EPOCH_MS)
    builder.build_update_responses(FINAL_UPDATE)
    assert builder.build_update_responses(FINAL_UPDATE) == []


def test_resumed_connection_omits_words_up_to_final_until():
    builder = ResponseBuilder(ListenOptions(final_until=0.4), EPOCH_MS)
    assert join_final_transcripts(builder.build_update_responses(FINAL_UPDATE)) == "morning."


def test_final_update_with_utterance_end_option_reports_last_word_end():
    builder = ResponseBuilder(ListenOptions(utterance_end_ms=1000), EPOCH_MS)
    responses = builder.build_update_responses(FINAL_UPDATE)
    assert responses[-1] == {"type": "UtteranceEnd", "channel": [0, 1], "last_word_end": 1.0}
