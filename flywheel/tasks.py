"""The task-specific parts of a training run, for translation and for filler classification."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from surtitle.flywheel.artifact_cache import compute_tokenizer_digest
from surtitle.flywheel.dataset import Dataset
from surtitle.flywheel.disfluency_markup import parse_markup
from surtitle.flywheel.evaluation.metrics import (
    Metric,
    Predictor,
    create_disfluency_metrics,
    create_translation_metrics,
    serialize_labels,
)
from surtitle.flywheel.example_files import read_disfluency_examples, read_translation_examples
from surtitle.flywheel.examples import Example
from surtitle.flywheel.model_access import ModelAccess
from surtitle.flywheel.settings import FlywheelSettings
from surtitle.models.checkpoints import resolve_checkpoint
from surtitle.models.errors import ModelError
from surtitle.models.fillers.classifier import BUNDLED_WEIGHTS_DIRECTORY, FillerClassifier
from surtitle.models.llm.openai import OpenAIChatModel
from surtitle.models.translation.base import TranslationInput
from surtitle.models.translation.llm import LlmTranslator, build_translation_prompt
from surtitle.models.translation.seq2seq import Seq2SeqTranslator
from surtitle.schemas.rollouts import FILLERS_TASK
from surtitle.text.languages import LanguagePair
from surtitle.text.scripts import normalize_script
from surtitle.text.words import split_into_words

# The `training` package imports torch, so it is imported only when training starts.
if TYPE_CHECKING:
    from surtitle.flywheel.training.translators import TokenizedExample

GENERAL_SET_DIRECTORY = Path(__file__).parent / "general"
GENERAL_SET_LANGUAGES = frozenset({"en", "zh", "de", "fr"})

BATCH_SIZE = 8
MIN_PREFERENCE_PAIR_COUNT = 10
DPO_EPOCH_COUNT = 1
DPO_LEARNING_RATE_DIVISOR = 10
FILLER_LEARNING_RATE_DIVISOR = 2

# The subdirectories of a run's checkpoint directory, one for each training step.
SFT_CHECKPOINT = "lora"
DPO_CHECKPOINT = "dpo"
FINAL_CHECKPOINT = "merged"


class TrainingTask(Protocol):
    """How to train and evaluate the model of one task."""

    base_model_name: str
    metrics: dict[str, Metric]
    """The metrics by name. The first is the primary metric."""

    def read_general_set(self) -> list[Example]:
        """Return test examples that are unrelated to the tenant, to detect forgetting."""

    def load_predictor(self, model_directory: Path | None) -> Predictor:
        """Load a trained model in its serving format, or the base model for None."""

    def get_tokenizer_digest(self) -> str:
        """Return the digest of the base model's tokenizer."""

    def train_model(self, dataset: Dataset, checkpoint_directory: Path) -> Path:
        """Train on `dataset` and return the directory of the model to serve.

        A step whose output already exists in `checkpoint_directory` is skipped.
        """


class TranslationTask:
    """Fine-tunes a language pair's base model with LoRA: SFT, then optionally DPO."""

    def __init__(self, task: str, models: ModelAccess, settings: FlywheelSettings) -> None:
        self._pair = LanguagePair.from_task(task)
        self._models = models
        self._settings = settings
        base_model = models.load_route(self._pair.source, self._pair.target, None)
        is_remote = isinstance(base_model, LlmTranslator) and isinstance(
            base_model.chat_model, OpenAIChatModel
        )
        if is_remote or not isinstance(base_model, Seq2SeqTranslator | LlmTranslator):
            raise ModelError(
                f"cannot train {task}: its route {base_model.name} is not a single local model; "
                "configure one local model for this language pair"
            )
        self._base_model = base_model
        self.base_model_name = base_model.name
        self.metrics = create_translation_metrics(self._pair.target)

    def read_general_set(self) -> list[Example]:
        base_pair = self._pair.to_base()
        path = self._settings.general_sets.get(base_pair.name)
        if path is None:
            if not GENERAL_SET_LANGUAGES.issuperset(base_pair):
                raise ModelError(
                    f"the bundled general set has no {base_pair.name} examples: "
                    "set a file for that pair in flywheel.general_sets"
                )
            path = GENERAL_SET_DIRECTORY / "translation.csv"
        examples = read_translation_examples(path, base_pair.source, base_pair.target)
        return [self._normalize_scripts(example) for example in examples if example.is_complete]

    def load_predictor(self, model_directory: Path | None) -> Predictor:
        if model_directory is None:
            return self._models.create_predictor(self._base_model, self._pair)
        trained_model = self._models.get_loader().load_translator(str(model_directory))
        return self._models.create_predictor(trained_model, self._pair)

    def get_tokenizer_digest(self) -> str:
        return compute_tokenizer_digest(self._base_model)

    def train_model(self, dataset: Dataset, checkpoint_directory: Path) -> Path:
        from surtitle.flywheel.training.loop import TrainingConfig
        from surtitle.flywheel.training.translators import LoraTrainer, PreferencePair

        settings = self._settings
        trainer = LoraTrainer(
            resolve_checkpoint(self.base_model_name),
            self._models.get_loader().device,
            is_quantized=settings.four_bit,
        )

        sft_examples = [
            self._tokenize_example(example.source, example.correction) for example in dataset.train
        ]
        sft_config = TrainingConfig(settings.epochs, settings.learning_rate, BATCH_SIZE)
        adapter_directory = _run_checkpointed_step(
            checkpoint_directory / SFT_CHECKPOINT,
            partial(trainer.train_sft, sft_examples, sft_config),
        )

        preference_examples = dataset.preference_examples
        if settings.dpo and len(preference_examples) >= MIN_PREFERENCE_PAIR_COUNT:
            preference_pairs = [
                PreferencePair(
                    chosen=self._tokenize_example(example.source, example.correction),
                    rejected=self._tokenize_example(example.source, example.machine),
                )
                for example in preference_examples
            ]
            dpo_learning_rate = settings.learning_rate / DPO_LEARNING_RATE_DIVISOR
            dpo_config = TrainingConfig(DPO_EPOCH_COUNT, dpo_learning_rate, BATCH_SIZE)
            adapter_directory = _run_checkpointed_step(
                checkpoint_directory / DPO_CHECKPOINT,
                partial(trainer.train_dpo, preference_pairs, adapter_directory, dpo_config),
            )

        return _run_checkpointed_step(
            checkpoint_directory / FINAL_CHECKPOINT,
            partial(trainer.merge_adapter, adapter_directory),
        )

    def _normalize_scripts(self, example: Example) -> Example:
        source = normalize_script(example.source, self._pair.source)
        correction = normalize_script(example.correction, self._pair.target)
        return Example(source, correction)

    def _tokenize_example(self, source_text: str, target_text: str) -> TokenizedExample:
        """Tokenize a training example with exactly the prompt that serving uses."""
        from surtitle.flywheel.training.translators import TokenizedExample

        model = self._base_model
        translation_input = TranslationInput(
            words=split_into_words(source_text),
            source_language=self._pair.source,
            target_language=self._pair.target,
        )
        if isinstance(model, Seq2SeqTranslator):
            prompt = model.build_prompt(translation_input)
            return TokenizedExample(
                encoder_tokens=prompt.encoder_tokens,
                prefix_tokens=prompt.decoder_prefix,
                target_tokens=[*model.tokenize(target_text), model.config.end_token_id],
            )

        from surtitle.models.llm.local import LocalChatModel, encode_prompt

        assert isinstance(model.chat_model, LocalChatModel)
        tokenizer = model.chat_model.tokenizer
        chat_prompt = build_translation_prompt(translation_input)
        return TokenizedExample(
            encoder_tokens=[],
            prefix_tokens=encode_prompt(tokenizer, chat_prompt),
            target_tokens=[*model.tokenize(target_text), tokenizer.eos_token_id],
        )


class FillerTask:
    """Continues training the bundled filler classifier."""

    def __init__(self, models: ModelAccess, settings: FlywheelSettings) -> None:
        self._models = models
        self._settings = settings
        self.base_model_name = "fillers"
        self.metrics = create_disfluency_metrics()

    def read_general_set(self) -> list[Example]:
        bundled_path = GENERAL_SET_DIRECTORY / "fillers.txt"
        return read_disfluency_examples(self._settings.general_sets.get(FILLERS_TASK, bundled_path))

    def load_predictor(self, model_directory: Path | None) -> Predictor:
        classifier = self._load_classifier(model_directory or BUNDLED_WEIGHTS_DIRECTORY)

        def predict_labels(line: str) -> str:
            words = parse_markup(line).words
            return serialize_labels(classifier.classify(words))

        return predict_labels

    def get_tokenizer_digest(self) -> str:
        return compute_tokenizer_digest(self._load_classifier(BUNDLED_WEIGHTS_DIRECTORY))

    def train_model(self, dataset: Dataset, checkpoint_directory: Path) -> Path:
        from surtitle.flywheel.training.fillers import train_filler_classifier
        from surtitle.flywheel.training.loop import TrainingConfig

        utterances = [parse_markup(example.correction) for example in dataset.train]
        learning_rate = self._settings.learning_rate / FILLER_LEARNING_RATE_DIVISOR
        config = TrainingConfig(self._settings.epochs, learning_rate, BATCH_SIZE)
        return _run_checkpointed_step(
            checkpoint_directory / FINAL_CHECKPOINT,
            partial(train_filler_classifier, utterances, BUNDLED_WEIGHTS_DIRECTORY, config=config),
        )

    def _load_classifier(self, model_directory: Path) -> FillerClassifier:
        loader = self._models.get_loader()
        return loader.load_filler_classifier(str(model_directory), self.base_model_name)


def load_training_task(task: str, models: ModelAccess, settings: FlywheelSettings) -> TrainingTask:
    """Create the `TrainingTask` for `task`. For a language pair, this loads the base model."""
    if task == FILLERS_TASK:
        return FillerTask(models, settings)
    return TranslationTask(task, models, settings)


def _run_checkpointed_step(output_directory: Path, write_output: Callable[[Path], object]) -> Path:
    """Create `output_directory` atomically with `write_output`, unless it exists. Return it."""
    if not output_directory.exists():
        partial_directory = output_directory.with_suffix(".part")
        shutil.rmtree(partial_directory, ignore_errors=True)
        write_output(partial_directory)
        partial_directory.rename(output_directory)
    return output_directory
