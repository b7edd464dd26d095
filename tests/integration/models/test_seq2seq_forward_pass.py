"""The forward pass of Marian, M2M-100 and T5 on both runtimes, compared with transformers."""

from dataclasses import replace
from typing import NamedTuple

import pytest
import torch
import transformers

from surtitle.models.config import Architecture
from surtitle.models.loader import ModelLoader
from surtitle.models.translation.base import TranslationInput
from surtitle.models.weight_loader import load_checkpoint
from surtitle.text.languages import LanguagePair
from surtitle.text.words import split_into_words
from tests.support.forward_pass import (
    INT8_TOLERANCE,
    assert_batch_matches_individual_rows,
    assert_matches_logits,
    copy_with_cuda_runtime,
)
from tests.support.texts import BUDGET, GREETING, STORY, WEATHER
from tests.support.tiny_models import save_translation_model

PRETRAINED_MODEL = "google-t5/t5-small"
LANGUAGE_PAIRS = {
    "marian": LanguagePair("en", "zh"),
    "m2m_100": LanguagePair("zh", "ja"),
    "t5": LanguagePair("en", "de"),
}
SOURCE_TEXT = f"{GREETING} 今天我们开会。"
TARGET_TEXT = WEATHER
FP32_TOLERANCE = 1e-3


class Reference(NamedTuple):
    """The tokens and logits of transformers for `SOURCE_TEXT` and `TARGET_TEXT`."""

    encoder_token_ids: list[int]
    decoder_token_ids: list[int]
    logits: torch.Tensor


def make_sentence(translator, text, **fields):
    pair = LANGUAGE_PAIRS[translator.config.architecture]
    return TranslationInput(
        words=split_into_words(text),
        source_language=pair.source,
        target_language=pair.target,
        **fields,
    )


def get_word_texts(result):
    return [word.text for word in result.words]


@pytest.fixture(scope="module", params=[*LANGUAGE_PAIRS, PRETRAINED_MODEL])
def translator(request, tmp_path_factory, model_provider):
    if request.param == PRETRAINED_MODEL:
        return model_provider.loader.load_translator(PRETRAINED_MODEL)
    directory = tmp_path_factory.mktemp(request.param)
    checkpoint_directory = save_translation_model(request.param, directory)
    loader = ModelLoader(directory / "cache", "cpu", max_models=1)
    return loader.load_translator(str(checkpoint_directory))


@pytest.fixture(scope="module")
def cuda_translator(translator):
    return copy_with_cuda_runtime(translator, [translator.config.end_token_id])


@pytest.fixture(scope="module")
def reference(translator):
    config = translator.config
    tokenizer = transformers.AutoTokenizer.from_pretrained(config.checkpoint_directory)
    task_prefix = config.task_prefixes.get("en-de", "")
    if config.architecture is Architecture.M2M_100:
        pair = LANGUAGE_PAIRS[config.architecture]
        tokenizer.src_lang = pair.source
        tokenizer.tgt_lang = pair.target
    elif config.architecture is Architecture.MARIAN:
        task_prefix = ">>cmn_Hans<< "
    encoding = tokenizer(task_prefix + SOURCE_TEXT, text_target=TARGET_TEXT)
    decoder_token_ids = [config.start_token_id, *encoding.labels[:-1]]
    hf_model = load_checkpoint(config.checkpoint_directory, torch.float32)
    with torch.no_grad():
        output = hf_model(
            input_ids=torch.tensor([encoding.input_ids]),
            decoder_input_ids=torch.tensor([decoder_token_ids]),
        )
    return Reference(encoding.input_ids, decoder_token_ids, output.logits[0])


@pytest.fixture
def decoding_task(translator):
    sentence = make_sentence(translator, SOURCE_TEXT, forced_words=split_into_words(TARGET_TEXT))
    return translator.create_decoding_task(sentence)


def test_encoder_tokens_match_transformers(decoding_task, reference):
    assert decoding_task.encoder_input.inputs.tolist() == reference.encoder_token_ids


def test_forced_decoder_tokens_match_transformers(decoding_task, reference):
    first_request = next(decoding_task.generator)
    assert first_request.token_ids == reference.decoder_token_ids


def test_cuda_runtime_in_fp32_matches_transformers(cuda_translator, decoding_task, reference):
    assert_matches_logits(
        cuda_translator.runtime,
        decoding_task.encoder_input,
        reference.decoder_token_ids,
        reference.logits,
        FP32_TOLERANCE,
    )


def test_onnx_runtime_in_int8_matches_transformers(translator, decoding_task, reference):
    assert_matches_logits(
        translator.runtime,
        decoding_task.encoder_input,
        reference.decoder_token_ids,
        reference.logits,
        INT8_TOLERANCE,
    )


def test_onnx_runtime_with_batch_matches_individual_rows(translator, reference):
    sentences = [make_sentence(translator, text) for text in (GREETING, "Yes.", BUDGET, WEATHER)]
    inputs = [translator.create_decoding_task(sentence).encoder_input for sentence in sentences]
    runtime = translator.runtime
    assert_batch_matches_individual_rows(runtime, runtime, inputs, reference.decoder_token_ids)


def test_translate_with_batch_and_drafts_matches_individual_results(cuda_translator):
    story_excerpt = STORY[:150]
    texts = [GREETING, "Yes.", story_excerpt, BUDGET, WEATHER]
    sentences = [make_sentence(cuda_translator, text) for text in texts]
    individual_results = [cuda_translator.translate([sentence])[0] for sentence in sentences]
    expected_words = [get_word_texts(result) for result in individual_results]
    assert any(expected_words)
    # Three correct drafts, a wrong draft and an empty draft.
    drafts = [*expected_words[:3], expected_words[0], []]
    batch = [
        replace(sentence, draft_words=draft)
        for sentence, draft in zip(sentences, drafts, strict=True)
    ]

    results = cuda_translator.translate(batch)

    assert [get_word_texts(result) for result in results] == expected_words
