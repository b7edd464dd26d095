"""Voice activity detection with Silero VAD."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from surtitle.models.arrays import FloatArray
from surtitle.models.runtime.onnx import OnnxSession

# The model returns one probability for each chunk of 16 kHz samples.
CHUNK_SAMPLES = 512
# The samples before a chunk that the model also reads.
CONTEXT_SAMPLES = 64
LSTM_STATE_SHAPE = (1, 1, 128)
MODEL_PATH_IN_PACKAGE = "silero_vad/data/silero_vad_16k_sequence.onnx"


def load_silero_session() -> OnnxSession:
    """Load the model from the `silero-vad` package, without the import that would load torch."""
    model_path = distribution("silero-vad").locate_file(MODEL_PATH_IN_PACKAGE)
    return OnnxSession(Path(str(model_path)))


class VoiceActivityDetector:
    """The detector's recurrent state for one contiguous audio stream."""

    def __init__(self, session: OnnxSession) -> None:
        self._session = session
        self._hidden_state = np.zeros(LSTM_STATE_SHAPE, np.float32)
        self._cell_state = np.zeros(LSTM_STATE_SHAPE, np.float32)
        self._context = np.zeros(CONTEXT_SAMPLES, np.float32)

    def __call__(self, audio: FloatArray) -> list[float]:
        """Return the speech probability of each chunk of `audio`, which has only whole chunks."""
        samples = np.concatenate([self._context, audio])
        self._context = samples[-CONTEXT_SAMPLES:]
        windows = sliding_window_view(samples, CONTEXT_SAMPLES + CHUNK_SAMPLES)[::CHUNK_SAMPLES]
        probabilities, self._hidden_state, self._cell_state = self._session.run(
            np.ascontiguousarray(windows), self._hidden_state, self._cell_state
        )
        return [float(probability) for probability in probabilities]
