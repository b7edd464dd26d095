"""Known-answer tests, which a model must pass once on each device before it serves."""

import hashlib
import importlib.metadata
import platform
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
from rapidfuzz.distance import Levenshtein

from surtitle.models.conversion.cache import DIGEST_LENGTH, ConversionCache
from surtitle.models.errors import ModelError, summarize_error
from surtitle.models.progress import progress_logger
from surtitle.text.words import normalize_word, split_into_words

RESULTS_DIRECTORY_NAME = "test-results"
# A new version of any of these distributions invalidates the recorded results.
RUNTIME_DISTRIBUTIONS = ("surtitle", "onnxruntime", "sherpa-onnx", "torch")
CPU_INFO_PATH = Path("/proc/cpuinfo")
# The fields that identify a CPU and its instruction set, on x86 and on ARM.
CPU_INFO_FIELDS = ("model name", "flags", "CPU part", "Features")
MAX_QUOTED_LENGTH = 60


@dataclass(frozen=True, kw_only=True)
class KnownAnswerTest[Model]:
    """A fixed input for one type of model, and the text that it must produce."""

    generate_text: Callable[[Model], str]
    expected_text: str
    max_word_error_rate: float
    is_answer_required: Callable[[Model], bool]
    """False for a model that may not know the test's language. It only has to run on the CPU."""


class VerificationResult(msgspec.Struct, frozen=True):
    """The recorded outcome of loading and testing a model on one device."""

    failure_reason: str | None = None
    warning: str | None = None
    """Describes a wrong answer that was tolerated."""


class ModelVerifier:
    """Loads and tests models, and records the results beside their conversions.

    A pass is valid for one conversion, one set of library versions and one kind of CPU or GPU. A
    failure is recorded only for display: the next load tries again.
    """

    def __init__(self, conversion_cache: ConversionCache) -> None:
        self._conversion_cache = conversion_cache

    def load_verified[Model](
        self, name: str, device: str, create: Callable[[str], Model], test: KnownAnswerTest[Model]
    ) -> Model:
        """Return `create(device)` if it passes `test`. If CUDA fails, return the CPU's model.

        Raises `ModelError` if the model cannot be created for the CPU or fails there.
        """
        try:
            return self._load_on_device(name, device, create, test)
        except ModelError as error:
            if device == "cpu":
                raise
            failure_reason = str(error)
        model = self._load_on_device(name, "cpu", create, test)
        progress_logger.warning("Running a model on the CPU instead: %s", failure_reason)
        return model

    def read_result(self, name: str, device: str) -> VerificationResult | None:
        """Return the latest result for the model `name`, or None if it has not been tested."""
        try:
            data = self._get_result_path(name, device).read_bytes()
            return msgspec.json.decode(data, type=VerificationResult)
        except OSError, msgspec.DecodeError:
            return None

    def _load_on_device[Model](
        self, name: str, device: str, create: Callable[[str], Model], test: KnownAnswerTest[Model]
    ) -> Model:
        try:
            model = create(device)
            if not self._has_passed(name, device, is_required=test.is_answer_required(model)):
                warning = _run_test(name, model, device, create, test)
                if warning is not None:
                    progress_logger.warning("Using a model despite a wrong answer: %s", warning)
                self._write_result(name, device, VerificationResult(warning=warning))
        except Exception as error:  # The runtimes' errors have no common base class.
            reason = _describe_failure(name, device, error)
            self._write_result(name, device, VerificationResult(failure_reason=reason))
            raise ModelError(reason) from None
        return model

    def _has_passed(self, name: str, device: str, *, is_required: bool) -> bool:
        result = self.read_result(name, device)
        if result is None or result.failure_reason is not None:
            return False
        return result.warning is None or not is_required

    def _write_result(self, name: str, device: str, result: VerificationResult) -> None:
        """Replace the record atomically. With a read-only cache, every start tests the model."""
        try:
            path = self._get_result_path(name, device)
            path.parent.mkdir(parents=True, exist_ok=True)
            staging_path = path.with_suffix(f".{uuid.uuid4().hex}.part")
            staging_path.write_bytes(msgspec.json.encode(result))
            staging_path.replace(path)
        except OSError as error:
            progress_logger.warning("Cannot record the test result of %s: %s", name, error)

    def _get_result_path(self, name: str, device: str) -> Path:
        model_directory = self._conversion_cache.get_directory(name, device)
        converted_at_ns = model_directory.stat().st_mtime_ns if model_directory.exists() else None
        cache_key = repr((converted_at_ns, get_library_versions(), describe_hardware(device)))
        digest = hashlib.sha256(cache_key.encode()).hexdigest()[:DIGEST_LENGTH]
        file_name = f"{model_directory.name}-{digest}.json"
        return self._conversion_cache.root / RESULTS_DIRECTORY_NAME / file_name


def _run_test[Model](
    name: str,
    model: Model,
    device: str,
    create: Callable[[str], Model],
    test: KnownAnswerTest[Model],
) -> str | None:
    """Return None for a right answer, and a warning for a wrong one that is tolerated.

    Raises `ModelError` for any other answer. Off the CPU, a tolerated answer must match the CPU's.
    """
    text = test.generate_text(model)
    if _compute_word_error_rate(text, test.expected_text) <= test.max_word_error_rate:
        return None
    quoted_text = repr(text.strip()[:MAX_QUOTED_LENGTH])
    message = f"{name} failed its known-answer test on {device}: its output was {quoted_text}"
    if test.is_answer_required(model):
        raise ModelError(message)
    if device != "cpu":
        cpu_text = test.generate_text(create("cpu"))
        if _compute_word_error_rate(text, cpu_text) > test.max_word_error_rate:
            raise ModelError(message)
    return message


def _compute_word_error_rate(text: str, expected_text: str) -> float:
    words = [normalize_word(word) for word in split_into_words(text)]
    expected_words = [normalize_word(word) for word in split_into_words(expected_text)]
    return Levenshtein.distance(words, expected_words) / max(1, len(expected_words))


def _describe_failure(name: str, device: str, error: Exception) -> str:
    """Return one line that names the model."""
    if isinstance(error, ModelError) and name in str(error):
        return str(error)
    return f"{name} failed on {device}: {summarize_error(error)}"


@cache
def get_library_versions() -> dict[str, str]:
    """Return the version of each installed distribution in `RUNTIME_DISTRIBUTIONS`."""
    versions = {}
    for distribution in RUNTIME_DISTRIBUTIONS:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[distribution] = importlib.metadata.version(distribution)
    return versions


@cache
def describe_hardware(device: str) -> str:
    """Return the GPU's name, or the CPU's name and instruction set."""
    if device == "cuda":
        import torch

        try:
            return torch.cuda.get_device_name()
        except RuntimeError:
            # The failure of a GPU that cannot be initialized is recorded under this name.
            return "unavailable GPU"
    if not CPU_INFO_PATH.exists():
        return f"{platform.machine()} {platform.processor()}"
    lines = CPU_INFO_PATH.read_text().splitlines()
    return "\n".join(sorted({line for line in lines if line.startswith(CPU_INFO_FIELDS)}))
