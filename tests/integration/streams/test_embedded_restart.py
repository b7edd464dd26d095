"""A restart of the real ASR stage in the middle of an utterance, on the embedded transport."""

from dataclasses import replace

from surtitle.agents.asr.stage import AsrStage
from surtitle.app.pipeline import run_pipeline
from surtitle.schemas.events import Meeting, Update
from surtitle.schemas.topics import AUDIO, SETTINGS, SUBTITLES, TOKENS
from surtitle.streams.embedded.transport import EmbeddedTransport
from surtitle.streams.replay import replay_events
from surtitle.streams.views.registry import Views
from tests.support.events import make_audio_frames
from tests.support.faulty_stage import FaultPlan
from tests.support.live_captions import get_final_text
from tests.support.speech import synthesize_speech
from tests.support.texts import BUDGET, assert_transcript_matches
from tests.support.waiting import collect_until


def inject_completion_errors(monkeypatch, fault_plan):
    """Make the ASR stage's jobs raise after their completion has changed its state."""
    start_job = AsrStage.start_job

    def start_job_with_faults(stage, now_ms):
        job = start_job(stage, now_ms)

        def on_complete(*arguments):
            events = job.on_complete(*arguments)
            fault_plan.raise_if_planned("on_complete")
            return events

        return replace(job, on_complete=on_complete)

    monkeypatch.setattr(AsrStage, "start_job", start_job_with_faults)


def has_committed_words(items):
    latest_item = items[-1]
    return isinstance(latest_item, Update) and len(latest_item.committed) > 0


async def test_asr_restart_preserves_every_word_exactly_once(model_provider, monkeypatch):
    fault_plan = FaultPlan()
    inject_completion_errors(monkeypatch, fault_plan)
    frames = make_audio_frames(synthesize_speech(BUDGET))
    split_index = len(frames) * 2 // 3
    transport = EmbeddedTransport(None)
    async with run_pipeline(model_provider, transport, Views(), ["asr", "subtitles"]) as pipeline:
        await pipeline.wait_until_started()
        await transport.send(SETTINGS, Meeting(meeting="m", languages=["en"]))
        for frame in frames[:split_index]:
            await transport.send(AUDIO, frame)
        await collect_until(transport.follow([TOKENS]), has_committed_words)
        fault_plan.error_counts["on_complete"] = 1
        for frame in frames[split_index:]:
            await transport.send(AUDIO, frame)
        await pipeline.drain()
    events = [event async for event in replay_events(transport, [SUBTITLES])]
    await transport.close()
    assert fault_plan.error_counts["on_complete"] == 0
    assert_transcript_matches(get_final_text(events), BUDGET)
