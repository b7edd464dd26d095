"""Loads each type of model for the configured device, through one in-memory cache.

The modules that import torch or transformers are imported lazily, so that a CPU server that uses
only converted models never loads them.
"""

import ctypes.util
import threading
from collections.abc import Callable, Hashable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from surtitle.models.aligners.base import Aligner
from surtitle.models.checkpoints import is_causal_lm, read_checkpoint_config, resolve_checkpoint
from surtitle.models.config import Architecture, ModelConfig
from surtitle.models.conversion.cache import ConversionCache
from surtitle.models.errors import ModelError
from surtitle.models.fillers.classifier import BASE_ENCODER_NAME, FillerClassifier
from surtitle.models.llm.base import ChatModel
from surtitle.models.memory_cache import ModelCache
from surtitle.models.parakeet.config import is_parakeet_directory
from surtitle.models.recognition.base import Recognizer
from surtitle.models.recognition.known_answer import build_recognizer_test
from surtitle.models.runtime.base import Runtime
from surtitle.models.runtime.onnx import OnnxRuntime
from surtitle.models.sherpa.files import is_sherpa_model, is_sherpa_model_downloaded
from surtitle.models.speaker.base import SpeakerEmbedder
from surtitle.models.translation.llm import LlmTranslator
from surtitle.models.translation.seq2seq import Seq2SeqTranslator
from surtitle.models.verification import ModelVerifier, VerificationResult
from surtitle.models.whisper.model import Whisper, get_probe_token_ids

if TYPE_CHECKING:
    from surtitle.models.pii.ner import NameRecognizer

# transformers changes process-wide state while it loads a checkpoint.
_transformers_lock = threading.Lock()


class RecognizerFamily(StrEnum):
    """The implementations of `Recognizer`."""

    WHISPER = "whisper"
    PARAKEET = "parakeet"
    SHERPA = "sherpa"


class RecognizerStatus(NamedTuple):
    """What the cache directory records about a speech recognition model."""

    is_prepared: bool
    """Whether it loads without a download or a conversion."""
    failure_reason: str | None
    """Why its latest load failed on every device."""
    cuda_failure_reason: str | None
    warning: str | None

    @property
    def is_ready(self) -> bool:
        return self.is_prepared and self.failure_reason is None


def is_cuda_available() -> bool:
    """Return whether torch finds a GPU. Without a CUDA driver, torch is not imported."""
    if not ctypes.util.find_library("cuda"):
        return False
    import torch

    return torch.cuda.is_available()


def _resolve_device(device: str) -> str:
    """Return "cpu" or "cuda" for the `device` setting, which can also be "auto"."""
    if device == "auto":
        return "cuda" if is_cuda_available() else "cpu"
    if device == "cuda" and not is_cuda_available():
        raise ModelError("the device is set to cuda, but torch finds no CUDA GPU: use cpu or auto")
    return device


class ModelLoader:
    """A thread-safe loader. A `load_*` call can block for a download and a conversion.

    A `name` is a repository on the Hugging Face Hub or a local directory. A `label` replaces it as
    the model's name in events and progress messages.
    """

    def __init__(
        self, cache_directory: Path, device: str, max_models: int, cpu_thread_count: int = 1
    ) -> None:
        self.cpu_thread_count = cpu_thread_count
        self.device = _resolve_device(device)
        self.conversion_cache = ConversionCache(cache_directory)
        self.verifier = ModelVerifier(self.conversion_cache)
        self.model_cache = ModelCache(max_models)

    def load_recognizer(self, name: str, *, requires_english: bool = False) -> Recognizer:
        """Return a speech recognition model that has passed its known-answer test.

        Without `requires_english`, a wrong transcript on the CPU causes only a warning.
        """

        def create_model() -> Recognizer:
            test = build_recognizer_test(requires_english=requires_english)
            create = partial(self.create_recognizer, name)
            device = self._get_recognizer_device(name)
            return self.verifier.load_verified(name, device, create, test)

        return self.model_cache.get_or_load(("recognizer", name), create_model)

    def create_recognizer(self, name: str, device: str) -> Recognizer:
        """Return a new instance of a speech recognition model, without testing or caching it."""
        # A converted model loads without access to the Hub.
        if not self.conversion_cache.is_converted(name, device) and is_sherpa_model(name):
            from surtitle.models.sherpa.model import load_sherpa_recognizer

            return load_sherpa_recognizer(name)
        directory = self.conversion_cache.ensure_converted(name, device)
        if is_parakeet_directory(directory):
            from surtitle.models.parakeet.model import load_parakeet

            return load_parakeet(name, directory, device, self.cpu_thread_count)
        config = ModelConfig.read(directory)
        if config.architecture is not Architecture.WHISPER:
            raise ModelError(f"{name} is not a speech recognition model")
        runtime = _create_runtime(directory, config, get_probe_token_ids(config), device)
        return Whisper(name, directory, config, runtime)

    def guess_recognizer_family(self, name: str) -> RecognizerFamily:
        """Return the family of a model by its conversion, its name or its files, in that order.

        It downloads nothing, and queries the Hub only for the files of an uncached model.
        """
        directory = self.conversion_cache.get_directory(name, self.device)
        if directory.exists():
            is_parakeet = is_parakeet_directory(directory)
            return RecognizerFamily.PARAKEET if is_parakeet else RecognizerFamily.WHISPER
        for family in (RecognizerFamily.PARAKEET, RecognizerFamily.WHISPER):
            if family in Path(name).name.lower():
                return family
        return RecognizerFamily.SHERPA if is_sherpa_model(name) else RecognizerFamily.WHISPER

    def get_recognizer_status(self, name: str) -> RecognizerStatus:
        """Return the state of a model's files and of its latest load, without using the network."""
        device = self._get_recognizer_device(name)
        result = self.verifier.read_result(name, device) or VerificationResult()
        cuda_failure_reason = None
        if device == "cuda" and result.failure_reason is not None:
            cuda_failure_reason = result.failure_reason
            device = "cpu"
            result = self.verifier.read_result(name, device) or result
        is_converted = self.conversion_cache.is_converted(name, device)
        is_prepared = is_converted or _is_local_sherpa_model(name)
        return RecognizerStatus(
            is_prepared, result.failure_reason, cuda_failure_reason, result.warning
        )

    def load_translator(
        self, name: str, label: str | None = None
    ) -> Seq2SeqTranslator | LlmTranslator:
        """Return a text translator, which is an `LlmTranslator` for a decoder-only checkpoint."""

        def create_model() -> Seq2SeqTranslator | LlmTranslator:
            # A converted model is an encoder-decoder, and loads without access to the Hub.
            if not self.conversion_cache.is_converted(name, self.device) and is_causal_lm(name):
                return LlmTranslator(self.load_chat_model(name, label=label))
            directory = self.conversion_cache.ensure_converted(name, self.device, label)
            if is_parakeet_directory(directory):
                raise ModelError(f"{name} is a Parakeet model, not a text translation model")
            config = ModelConfig.read(directory)
            if config.architecture is Architecture.WHISPER:
                raise ModelError(f"{name} is a Whisper model, not a text translation model")
            runtime = _create_runtime(directory, config, [config.end_token_id], self.device)
            display_name = name if label is None else label
            return Seq2SeqTranslator(display_name, directory, config, runtime)

        return self.model_cache.get_or_load(("translator", name, label), create_model)

    def load_filler_classifier(self, name: str, label: str) -> FillerClassifier:
        """Return a filler classifier. It is small, so it runs on the CPU whatever the device."""

        def create_model() -> FillerClassifier:
            if not self.conversion_cache.is_converted(name, "cpu"):
                # The conversion process would download the base model without reporting progress.
                resolve_checkpoint(BASE_ENCODER_NAME)
            directory = self.conversion_cache.ensure_converted(name, "cpu", label)
            return FillerClassifier(label, directory)

        return self.model_cache.get_or_load(("filler_classifier", name, label), create_model)

    def load_chat_model(
        self, name: str, *, four_bit: bool = False, label: str | None = None
    ) -> ChatModel:
        """Return a local language model, quantized to 4 bits if `four_bit` is set."""

        def create_model(checkpoint_directory: str) -> ChatModel:
            from surtitle.models.llm.local import LocalChatModel

            display_name = name if label is None else label
            return LocalChatModel(display_name, checkpoint_directory, self.device, four_bit)

        return self._load_with_transformers(("chat", name, label), name, create_model)

    def load_aligner(self, name: str) -> Aligner:
        """Return a forced aligner: Qwen3-ForcedAligner or a CTC model."""

        def create_model(checkpoint_directory: str) -> Aligner:
            from surtitle.models.aligners.ctc import CtcAligner
            from surtitle.models.aligners.qwen import QwenAligner

            if read_checkpoint_config(checkpoint_directory)["model_type"] == "qwen3_asr":
                return QwenAligner(checkpoint_directory, self.device)
            return CtcAligner(checkpoint_directory, self.device)

        return self._load_with_transformers(("aligner", name), name, create_model)

    def load_speaker_embedder(self, name: str) -> SpeakerEmbedder:
        """Return an x-vector model."""

        def create_model(checkpoint_directory: str) -> SpeakerEmbedder:
            from surtitle.models.speaker.xvector import XVectorEmbedder

            return XVectorEmbedder(checkpoint_directory, self.device)

        return self._load_with_transformers(("speaker_embedder", name), name, create_model)

    def load_name_recognizer(self, name: str) -> NameRecognizer:
        """Return a named-entity recognizer for personal names."""

        def create_model(checkpoint_directory: str) -> NameRecognizer:
            from surtitle.models.pii.ner import NameRecognizer

            return NameRecognizer(checkpoint_directory, self.device)

        return self._load_with_transformers(("name_recognizer", name), name, create_model)

    def get_gpu_memory_fraction(self) -> float:
        """Return the fraction of GPU memory in use, or 0 on the CPU."""
        if self.device != "cuda":
            return 0.0
        from surtitle.models.runtime.cuda import get_used_memory_fraction

        return get_used_memory_fraction()

    def _load_with_transformers[Model](
        self, cache_key: Hashable, name: str, create_model: Callable[[str], Model]
    ) -> Model:
        """Return an unconverted model. `create_model` takes the directory of its checkpoint."""

        def load_model() -> Model:
            checkpoint_directory = resolve_checkpoint(name)
            from surtitle.models.pretrained import translate_load_errors

            with _transformers_lock, translate_load_errors(name):
                return create_model(str(checkpoint_directory))

        return self.model_cache.get_or_load(cache_key, load_model)

    def _get_recognizer_device(self, name: str) -> str:
        """sherpa-onnx runs on the CPU whatever the device."""
        if self.device == "cpu" or _is_local_sherpa_model(name):
            return "cpu"
        return self.device


def _is_local_sherpa_model(name: str) -> bool:
    """Return whether `name` is a downloaded sherpa-onnx model, without using the network."""
    return is_sherpa_model_downloaded(name) and is_sherpa_model(name)


def _create_runtime(
    model_directory: Path, config: ModelConfig, probe_token_ids: Sequence[int], device: str
) -> Runtime:
    if device == "cpu":
        return OnnxRuntime(model_directory, config, probe_token_ids)
    from surtitle.models.runtime.cuda import CudaRuntime

    with _transformers_lock:
        return CudaRuntime(config, probe_token_ids)
