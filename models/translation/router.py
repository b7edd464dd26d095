"""Selects and loads the model that translates a language pair."""

from collections.abc import Callable, Mapping, Sequence

from surtitle.models.errors import ModelError
from surtitle.models.llm.base import ChatModel
from surtitle.models.loader import ModelLoader
from surtitle.models.recognition.base import Recognizer
from surtitle.models.translation.base import TextTranslator
from surtitle.models.translation.llm import LlmTranslator
from surtitle.models.translation.pivot import PIVOT_LANGUAGE, PivotTranslator
from surtitle.models.translation.script_conversion import ScriptConverter
from surtitle.text.languages import LanguagePair

# Route entries that name a method instead of a checkpoint.
PIVOT_ROUTE = "through-english"
WHISPER_ROUTE = "whisper"
LLM_ROUTE = "llm"

# Keys of the route table that are not language pairs.
DEFAULT_KEY = "*"
MULTILINGUAL_KEY = "multilingual"

M2M_MODEL = "facebook/m2m100_418M"
T5_MODEL = "google-t5/t5-small"
OPUS_MODEL_TEMPLATE = "Helsinki-NLP/opus-mt-{source}-{target}"

_T5_PAIRS = ("en-de", "en-fr", "en-ro")
_CJK_PAIRS = ("zh-ja", "zh-ko", "ja-zh", "ja-ko", "ko-zh", "ko-ja")

# For each key, the models to try in order of preference.
DEFAULT_ROUTES: Mapping[str, Sequence[str]] = {
    DEFAULT_KEY: [OPUS_MODEL_TEMPLATE, M2M_MODEL, PIVOT_ROUTE, LLM_ROUTE, WHISPER_ROUTE],
    MULTILINGUAL_KEY: [LLM_ROUTE, M2M_MODEL],
    **{pair: [OPUS_MODEL_TEMPLATE, T5_MODEL, M2M_MODEL, LLM_ROUTE] for pair in _T5_PAIRS},
    # OPUS-MT has no general model for these, or only one that was trained on the Bible.
    "en-ja": ["staka/fugumt-en-ja", M2M_MODEL, LLM_ROUTE],
    "en-ko": [M2M_MODEL, LLM_ROUTE],
    **{pair: [M2M_MODEL, PIVOT_ROUTE, LLM_ROUTE] for pair in _CJK_PAIRS},
}

type TranslationModel = TextTranslator | Recognizer


class TranslationRouter:
    """Resolves a language pair to the first model in its route that loads."""

    def __init__(
        self,
        loader: ModelLoader,
        routes: Mapping[str, Sequence[str]],
        load_speech_model: Callable[[], Recognizer] | None,
        get_chat_model: Callable[[], ChatModel | None] = lambda: None,
    ) -> None:
        """`routes` override `DEFAULT_ROUTES`. Speech is translated only by `load_speech_model`."""
        self._loader = loader
        self._routes = {**DEFAULT_ROUTES, **routes}
        self._load_speech_model = load_speech_model
        self._get_chat_model = get_chat_model

    def get_model_names(self, source: str, target: str, *, multilingual: bool = False) -> list[str]:
        """Return the route entries for the languages, in order of preference."""
        key = MULTILINGUAL_KEY if multilingual else f"{source}-{target}"
        entries = self._routes.get(key, self._routes[DEFAULT_KEY])
        return [entry.replace("{source}", source).replace("{target}", target) for entry in entries]

    def load_model(
        self, source: str, target: str, *, multilingual: bool = False
    ) -> TranslationModel:
        """Return the first model of the route that loads. It may be downloaded and converted.

        Raises `ModelError`, with the reason for each entry, if none loads.
        """
        pair = LanguagePair(source, target)
        return self._load_first_available(pair, from_speech=True, multilingual=multilingual)

    def _load_first_available(
        self, pair: LanguagePair, *, from_speech: bool, multilingual: bool = False
    ) -> TranslationModel:
        base_pair = pair.to_base()
        if base_pair.source == base_pair.target:
            return ScriptConverter()
        failure_reasons = []
        for name in self.get_model_names(*base_pair, multilingual=multilingual):
            try:
                model = self._load_entry(name, pair, from_speech=from_speech)
            except ModelError as error:
                failure_reasons.append(str(error))
                continue
            if model is not None:
                return model
        if not failure_reasons:
            failure_reasons.append("its route has no configured model")
        reason = "; ".join(failure_reasons)
        raise ModelError(f"no model translates {pair.source} to {pair.target}: {reason}")

    def _load_entry(
        self, name: str, pair: LanguagePair, *, from_speech: bool
    ) -> TranslationModel | None:
        """Load one route entry. Return None if it is not configured or does not apply to `pair`."""
        if name == WHISPER_ROUTE:
            return self._load_speech_translator(pair) if from_speech else None
        if name == LLM_ROUTE:
            chat_model = self._get_chat_model()
            return LlmTranslator(chat_model) if chat_model else None
        if name == PIVOT_ROUTE:
            return self._load_pivot(pair)
        translator = self._loader.load_translator(name)
        if not translator.supports_pair(pair.source, pair.target):
            raise ModelError(f"{name} does not support {pair.source} to {pair.target}")
        return translator

    def _load_speech_translator(self, pair: LanguagePair) -> Recognizer | None:
        """Load the recognizer that translates audio. Return None if it does not apply to `pair`."""
        if self._load_speech_model is None or pair.target != "en":
            return None
        model = self._load_speech_model()
        if not model.capabilities.translates_to_english:
            raise ModelError(f"{model.name} does not translate speech")
        return model

    def _load_pivot(self, pair: LanguagePair) -> PivotTranslator | None:
        """Load both models of a pivot translation. Return None if it does not apply to `pair`."""
        if PIVOT_LANGUAGE in pair:
            return None
        to_pivot = self._load_first_available(
            LanguagePair(pair.source, PIVOT_LANGUAGE), from_speech=False
        )
        from_pivot = self._load_first_available(
            LanguagePair(PIVOT_LANGUAGE, pair.target), from_speech=False
        )
        # A chat model translates better directly than through a pivot.
        if isinstance(to_pivot, Recognizer | LlmTranslator):
            return None
        if isinstance(from_pivot, Recognizer | LlmTranslator):
            return None
        return PivotTranslator(to_pivot, from_pivot)
