"""The effect of an erasure on a transcript."""

from surtitle.schemas.events import Erasure, Refinement
from surtitle.schemas.transcript import Transcript
from tests.support.sink_events import NOW_MS, build_final_update
from tests.support.texts import GREETING


def test_erasure_removes_only_refinements_of_erased_person():
    transcript = Transcript()
    for person in ("a", "b"):
        update = build_final_update("t", GREETING, person=person)
        refinement = Refinement(**update.track_ids, utterance=NOW_MS, speaker=f"Voice {person}")
        transcript.apply(update)
        transcript.apply(refinement)

    transcript.apply(Erasure(tenant="t", meeting="m", at_ms=NOW_MS, person="a"))

    refinements = [event for event in transcript.to_events() if isinstance(event, Refinement)]
    assert [refinement.speaker for refinement in refinements] == ["Voice b"]
