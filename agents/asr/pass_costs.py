"""Estimates how long a pass of each model takes on this machine."""

import time
from collections.abc import Mapping
from dataclasses import replace

from surtitle.audio.pcm import SAMPLES_PER_MS
from surtitle.models.recognition.base import Recognizer
from surtitle.models.recognition.reference_clip import load_reference_audio, select_clip_language
from surtitle.models.recognition.requests import TranscriptionRequest

# The costs are those of one pass in this interval, which load levels 2 and 3 use.
COST_INTERVAL_MS = 800
# The measurement streams the reference clip: an untimed first pass, then the timed ones.
FIRST_PASS_AUDIO_MS = 2400
TIMED_PASS_COUNT = 2
COMMIT_DELAY_MS = 1200

# The slowdown of a pass when inference and the transport compete for all cores.
CONTENTION_FACTOR = 1.4
# The weight of a new measurement in the exponential moving average.
SMOOTHING_FACTOR = 0.03
DECAY_FACTOR = 0.005
MIN_PASS_MS = 0.01


def measure_pass_ms(model: Recognizer, stream_count: int) -> float:
    """Return the time per stream of a typical pass over `stream_count` streams."""
    audio = load_reference_audio()
    language = select_clip_language(model)
    requests = [
        TranscriptionRequest(audio=audio, language=language, is_complete=False)
        for _ in range(stream_count)
    ]
    durations_ms = []
    for pass_index in range(1 + TIMED_PASS_COUNT):
        end_ms = FIRST_PASS_AUDIO_MS + pass_index * COST_INTERVAL_MS
        window = audio[: end_ms * SAMPLES_PER_MS]
        requests = [replace(request, audio=window, voiced_until_ms=end_ms) for request in requests]
        start_s = time.perf_counter()
        hypotheses = model.transcribe(requests)
        durations_ms.append((time.perf_counter() - start_s) * 1000)

        words = hypotheses[0].words
        committed_words = [word for word in words if word.end_ms <= end_ms - COMMIT_DELAY_MS]
        forced_words = [*requests[0].forced_words, *committed_words]
        requests = [
            replace(
                request,
                forced_words=forced_words,
                draft_words=[word.text for word in words[len(committed_words) :]],
                new_words_from_ms=forced_words[-1].end_ms if forced_words else 0,
            )
            for request in requests
        ]
    return min(durations_ms[1:]) / stream_count


class PassCosts:
    """A moving average of each model's pass duration, which starts from the idle measurement."""

    def __init__(self, idle_pass_ms_by_name: Mapping[str, float], thread_count: int) -> None:
        self.thread_count = thread_count
        self._baseline_ms_by_name = {
            name: idle_pass_ms * CONTENTION_FACTOR
            for name, idle_pass_ms in idle_pass_ms_by_name.items()
        }
        self._average_ms_by_name = dict(self._baseline_ms_by_name)

    def get_pass_ms(self, model: Recognizer) -> float:
        """Return the expected duration of one stream's pass on `model` at full load."""
        return max(MIN_PASS_MS, self._average_ms_by_name.get(model.name, 0))

    def record_pass(self, model: Recognizer, elapsed_ms: float, *, is_full_load: bool) -> None:
        """Update the averages with one track's share of the duration of a batch on `model`.

        Below full load, a pass can show only that the baseline is too low. The other models'
        averages then decay to their baselines, so that a past overload does not exclude them.
        """
        for name, baseline_ms in self._baseline_ms_by_name.items():
            average_ms = self._average_ms_by_name[name]
            if name == model.name:
                sample_ms = elapsed_ms if is_full_load else max(elapsed_ms, baseline_ms)
                average_ms += (sample_ms - average_ms) * SMOOTHING_FACTOR
            elif not is_full_load:
                average_ms += (baseline_ms - average_ms) * DECAY_FACTOR
            self._average_ms_by_name[name] = average_ms
