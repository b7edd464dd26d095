"""Derives a `ModelConfig` from a transformers model and its tokenizer."""

import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from surtitle.models.config import Architecture, ModelConfig
from surtitle.models.whisper.model import get_probe_token_ids

# The language tokens of Whisper, M2M-100 and Marian: `<|en|>`, `__en__` and `>>eng<<`.
LANGUAGE_TOKEN_PATTERN = re.compile(r"<\|([a-z]{2,3})\|>|__([a-z]{2,3})__|>>(\w+)<<")
T5_TRANSLATION_TASK_PATTERN = re.compile(r"translation_(?P<source>\w+)_to_(?P<target>\w+)")
# T5 has no architectural limit, but this is the length that it was trained on.
T5_MAX_POSITIONS = 512
MIN_MULTILINGUAL_WHISPER_VOCAB_SIZE = 51865
SENTENCEPIECE_SPACE = "▁"


class ModelDimensions(NamedTuple):
    """The sizes whose names in a transformers config depend on the architecture."""

    encoder_layer_count: int
    decoder_layer_count: int
    decoder_head_count: int
    kv_width: int
    max_positions: int


def build_model_config(hf_model: Any, tokenizer: Any, checkpoint_directory: Path) -> ModelConfig:
    """Return the config of `hf_model`, which was loaded from `checkpoint_directory`."""
    hf_config = hf_model.config
    architecture = Architecture(hf_config.model_type)
    dimensions = _get_dimensions(hf_config, architecture)
    token_ids = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})
    language_token_ids = _find_language_tokens(token_ids)
    end_token_id = tokenizer.eos_token_id
    vocab_size = hf_model.get_output_embeddings().out_features
    if architecture is Architecture.WHISPER:
        token_bytes = _decode_byte_level_vocab(token_ids, end_token_id, vocab_size)
        token_ids = {
            token: token_id for token, token_id in token_ids.items() if token_id >= end_token_id
        }
    else:
        has_target_vocab = getattr(tokenizer, "separate_vocabs", False)
        target_vocab = tokenizer.target_encoder if has_target_vocab else token_ids
        special_ids = {*tokenizer.all_special_ids, *language_token_ids.values()}
        token_bytes = _decode_sentencepiece_vocab(target_vocab, special_ids, vocab_size)

    generation_config = hf_model.generation_config
    config = ModelConfig(
        architecture=architecture,
        checkpoint_directory=str(checkpoint_directory),
        encoder_layer_count=dimensions.encoder_layer_count,
        decoder_layer_count=dimensions.decoder_layer_count,
        kv_width=dimensions.kv_width,
        max_positions=dimensions.max_positions,
        start_token_id=hf_config.decoder_start_token_id,
        end_token_id=end_token_id,
        suppressed_token_ids=_find_suppressed_tokens(token_bytes, end_token_id, generation_config),
        alignment_heads=_get_alignment_heads(generation_config, dimensions),
        token_bytes=token_bytes,
        token_ids=token_ids,
        language_token_ids=language_token_ids,
        task_prefixes=_get_task_prefixes(hf_config),
    )
    if architecture is Architecture.WHISPER:
        _apply_whisper_settings(config, hf_model)
    return config


def _get_dimensions(hf_config: Any, architecture: Architecture) -> ModelDimensions:
    if architecture is Architecture.T5:
        return ModelDimensions(
            encoder_layer_count=hf_config.num_layers,
            decoder_layer_count=hf_config.num_decoder_layers,
            decoder_head_count=hf_config.num_heads,
            kv_width=hf_config.d_kv * hf_config.num_heads,
            max_positions=getattr(hf_config, "max_position_embeddings", T5_MAX_POSITIONS),
        )
    if architecture is Architecture.WHISPER:
        max_positions = hf_config.max_target_positions
    else:
        max_positions = hf_config.max_position_embeddings
    return ModelDimensions(
        encoder_layer_count=hf_config.encoder_layers,
        decoder_layer_count=hf_config.decoder_layers,
        decoder_head_count=hf_config.decoder_attention_heads,
        kv_width=hf_config.d_model,
        max_positions=max_positions,
    )


def _find_language_tokens(token_ids: dict[str, int]) -> dict[str, int]:
    """Return the ID of each language token, by language code."""
    language_token_ids = {}
    for token, token_id in token_ids.items():
        match = LANGUAGE_TOKEN_PATTERN.fullmatch(token)
        if match is not None:
            # Exactly one of the pattern's groups is non-empty.
            language_code = "".join(match.groups(default=""))
            language_token_ids[language_code] = token_id
    return language_token_ids


def _decode_byte_level_vocab(
    vocab: dict[str, int], first_special_id: int, vocab_size: int
) -> list[bytes]:
    """Return the bytes of each token in a byte-level BPE vocabulary."""
    bytes_by_character = {character: byte for byte, character in bytes_to_unicode().items()}
    token_bytes = [b""] * vocab_size
    for token, token_id in vocab.items():
        if token_id < first_special_id:
            token_bytes[token_id] = bytes(bytes_by_character[character] for character in token)
    return token_bytes


def _decode_sentencepiece_vocab(
    vocab: dict[str, int], special_ids: set[int], vocab_size: int
) -> list[bytes]:
    """Return the bytes of each token in a SentencePiece vocabulary."""
    token_bytes = [b""] * vocab_size
    for token, token_id in vocab.items():
        if token_id not in special_ids and token_id < vocab_size:
            token_bytes[token_id] = token.replace(SENTENCEPIECE_SPACE, " ").encode()
    return token_bytes


def _find_suppressed_tokens(
    token_bytes: list[bytes], end_token_id: int, generation_config: Any
) -> list[int]:
    """Return every special token but the end token, and those that the checkpoint suppresses."""
    suppressed_ids = {token_id for token_id, piece in enumerate(token_bytes) if not piece}
    suppressed_ids.discard(end_token_id)
    if generation_config.suppress_tokens:
        suppressed_ids.update(generation_config.suppress_tokens)
    return sorted(suppressed_ids)


def _get_alignment_heads(
    generation_config: Any, dimensions: ModelDimensions
) -> list[tuple[int, int]]:
    """Return the checkpoint's alignment heads, or all heads in the upper half of the decoder."""
    alignment_heads = getattr(generation_config, "alignment_heads", None)
    if alignment_heads:
        return list(alignment_heads)
    upper_layers = range(dimensions.decoder_layer_count // 2, dimensions.decoder_layer_count)
    return list(itertools.product(upper_layers, range(dimensions.decoder_head_count)))


def _get_task_prefixes(hf_config: Any) -> dict[str, str]:
    """Return T5's translation prefixes, by language pair."""
    parameters_by_task = getattr(hf_config, "task_specific_params", None)
    if not parameters_by_task:
        return {}
    task_prefixes = {}
    for task, parameters in parameters_by_task.items():
        match = T5_TRANSLATION_TASK_PATTERN.fullmatch(task)
        if match is not None:
            task_prefixes[f"{match['source']}-{match['target']}"] = parameters["prefix"]
    return task_prefixes


def _apply_whisper_settings(config: ModelConfig, hf_model: Any) -> None:
    """Set the mel filters, unsuppress the probe tokens, and mark an English-only model."""
    hf_config = hf_model.config
    feature_extractor: Any = transformers.WhisperFeatureExtractor(hf_config.num_mel_bins)
    config.mel_filters = feature_extractor.mel_filters.tolist()
    # Language detection and no-speech detection need the probabilities of these tokens.
    probe_ids = set(get_probe_token_ids(config))
    config.suppressed_token_ids = sorted(set(config.suppressed_token_ids) - probe_ids)
    has_multilingual_vocab = hf_config.vocab_size >= MIN_MULTILINGUAL_WHISPER_VOCAB_SIZE
    if not getattr(hf_model.generation_config, "is_multilingual", has_multilingual_vocab):
        config.language_token_ids = {}
