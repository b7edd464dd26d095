"""Speaker embeddings from a transformers x-vector model, such as WavLM."""

from typing import Any

import numpy as np
import torch
import transformers

from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.models.arrays import FloatArray
from surtitle.models.pretrained import limit_torch_to_one_thread

# Shorter audio is repeated to this length.
MIN_SAMPLE_COUNT = SAMPLE_RATE


class XVectorEmbedder:
    """A `SpeakerEmbedder` for any `AutoModelForAudioXVector` checkpoint."""

    # The threshold for microsoft/wavlm-base-plus-sv.
    similarity_threshold = 0.86

    def __init__(self, checkpoint_directory: str, device: str) -> None:
        self._feature_extractor: Any = transformers.AutoFeatureExtractor.from_pretrained(
            checkpoint_directory
        )
        model_class: Any = transformers.AutoModelForAudioXVector
        self._model = model_class.from_pretrained(checkpoint_directory).to(device)

    @torch.inference_mode()
    def embed(self, audio: FloatArray) -> FloatArray:
        """Return the unnormalized embedding of `audio`."""
        limit_torch_to_one_thread()
        samples = np.resize(audio, max(len(audio), MIN_SAMPLE_COUNT))
        inputs = self._feature_extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        outputs = self._model(**inputs.to(self._model.device))
        return np.asarray(outputs.embeddings[0].cpu())
