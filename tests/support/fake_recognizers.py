"""A fake speech recognition model, and a loader that creates it instead of real ones."""

from surtitle.models.errors import ModelError
from surtitle.models.loader import ModelLoader
from surtitle.models.recognition.base import Capabilities, Recognizer
from surtitle.models.recognition.reference_clip import REFERENCE_TEXT
from surtitle.models.recognition.requests import Hypothesis, TimedWord
from surtitle.text.words import split_into_words

MAX_MODELS = 1


class FakeRecognizer(Recognizer):
    """Transcribes all audio as `text`. If `text` is an exception, it is raised."""

    def __init__(self, name, text=REFERENCE_TEXT, languages=("en",), **capabilities):
        self.name = name
        self.capabilities = Capabilities(languages=languages, max_batch_size=1, **capabilities)
        self.pass_count = 0
        self._text = text

    def transcribe(self, requests):
        self.pass_count += 1
        if isinstance(self._text, Exception):
            raise self._text
        words = [TimedWord(text, 0, 0, confidence=1) for text in split_into_words(self._text)]
        return [Hypothesis(words) for _ in requests]


class FakeRecognizerLoader(ModelLoader):
    """Creates the recognizers in `models_by_device`, and fails to download any other."""

    def __init__(self, cache_directory, device="cpu", **models_by_device):
        super().__init__(cache_directory, "cpu", MAX_MODELS)
        self.device = device
        self.requested_names = []
        self._models_by_device = models_by_device

    def create_recognizer(self, name, device):
        self.requested_names.append(name)
        for model in self._models_by_device.get(device, ()):
            if model.name == name:
                self.conversion_cache.get_directory(name, "cpu").mkdir(exist_ok=True)
                return model
        raise ModelError(f"{name} cannot be downloaded")
