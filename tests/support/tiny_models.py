"""Small checkpoints with random weights, for the architectures whose real checkpoints are large."""

import json
from typing import NamedTuple

import sentencepiece
import torch
import transformers

from tests.support.llama_server import SMALL_CHAT_MODEL
from tests.support.texts import BUDGET, GREETING, STORY, WEATHER

CHINESE_SENTENCE = "今天我们开会讨论这个问题，请大家说说自己的想法。"
TOKENIZER_CORPUS = [BUDGET, GREETING, STORY, WEATHER, CHINESE_SENTENCE]
# SentencePiece's first pieces are <unk>, <s> and </s>.
SENTENCEPIECE_SPECIAL_COUNT = 3
# M2M-100 has unused IDs after its language tokens.
M2M_100_UNUSED_TOKEN_COUNT = 8
SEQ2SEQ_CONFIG = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "max_position_embeddings": 256,
    "scale_embedding": True,
    "init_std": 0.2,
}
# A reconstruction of the layout that the source of `Qwen3ASRProcessor` describes.
QWEN_ALIGNER_TEMPLATE = (
    "<|audio_start|><|audio_pad|><|audio_end|>{% for part in messages[0].content[1:] %}"
    "{{ part.text }}<timestamp><timestamp>{% endfor %}"
)


class TokenizerFiles(NamedTuple):
    """The paths of a SentencePiece model and of its vocabulary."""

    model_path: str
    vocab_path: str


def save_translation_model(architecture, directory):
    """Save a "marian", "m2m_100" or "t5" checkpoint, and return its subdirectory of `directory`."""
    torch.manual_seed(0)
    match architecture:
        case "marian":
            model, tokenizer = _create_marian(directory)
        case "m2m_100":
            model, tokenizer = _create_m2m_100(directory)
        case "t5":
            model, tokenizer = _create_gated_t5()
        case _:
            raise ValueError(f"architecture must be marian, m2m_100 or t5, not {architecture!r}")
    checkpoint_directory = directory / architecture
    model.save_pretrained(checkpoint_directory)
    tokenizer.save_pretrained(checkpoint_directory)
    return checkpoint_directory


def save_xvector_model(directory):
    """Save a WavLM x-vector checkpoint, and return `directory` as a model name."""
    config = transformers.WavLMConfig(
        conv_dim=[16] * 7,
        num_conv_pos_embeddings=16,
        tdnn_dim=[16] * 5,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        xvector_output_dim=8,
    )
    transformers.WavLMForXVector(config).save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return str(directory)


def save_qwen_aligner(directory):
    """Save a Qwen3-ForcedAligner checkpoint, and return `directory` as a model name."""
    audio_tokens = {
        "audio_token": "<|audio_pad|>",
        "audio_bos_token": "<|audio_start|>",
        "audio_eos_token": "<|audio_end|>",
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        "openai/whisper-tiny", extra_special_tokens=audio_tokens, return_attention_mask=True
    )
    tokenizer.add_tokens(["<timestamp>"])
    feature_extractor = transformers.Qwen3ASRFeatureExtractor()
    processor = transformers.Qwen3ASRProcessor(feature_extractor, tokenizer, QWEN_ALIGNER_TEMPLATE)
    processor.save_pretrained(directory)
    config = transformers.Qwen3ASRConfig(
        audio_config={
            "encoder_layers": 1,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 16,
            "d_model": 16,
            "output_dim": 16,
            "downsample_hidden_size": 8,
        },
        text_config={
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "hidden_size": 16,
            "intermediate_size": 16,
            "vocab_size": len(tokenizer),
        },
        audio_token_id=tokenizer.audio_token_id,
        timestamp_token_id=tokenizer.convert_tokens_to_ids("<timestamp>"),
        num_labels=30,
    )
    transformers.Qwen3ASRForTokenClassification(config).save_pretrained(directory)
    return str(directory)


def save_causal_lm(directory):
    """Save a Llama checkpoint with a real chat tokenizer, and return `directory`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_CHAT_MODEL)
    config = transformers.LlamaConfig(
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        eos_token_id=tokenizer.eos_token_id,
        vocab_size=len(tokenizer),
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def _train_tokenizer(directory, leading_tokens, trailing_tokens=()):
    """Train a SentencePiece model, and write a vocabulary with the given special tokens."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TOKENIZER_CORPUS),
        model_prefix=str(directory / "sentencepiece"),
        vocab_size=120,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    model_path = directory / "sentencepiece.model"
    processor = sentencepiece.SentencePieceProcessor(str(model_path))
    piece_ids = range(SENTENCEPIECE_SPECIAL_COUNT, len(processor))
    pieces = [processor.id_to_piece(piece_id) for piece_id in piece_ids]
    tokens = dict.fromkeys([*leading_tokens, *pieces, *trailing_tokens])
    vocab_path = directory / "vocab.json"
    vocab_path.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    return TokenizerFiles(str(model_path), str(vocab_path))


def _create_marian(directory):
    tokenizer_files = _train_tokenizer(
        directory,
        leading_tokens=["</s>", "<unk>"],
        trailing_tokens=[">>cmn_Hans<<", ">>cmn_Hant<<", "<pad>"],
    )
    tokenizer = transformers.MarianTokenizer(
        tokenizer_files.model_path, tokenizer_files.model_path, tokenizer_files.vocab_path
    )
    config = transformers.MarianConfig(
        vocab_size=len(tokenizer),
        activation_function="swish",
        pad_token_id=tokenizer.pad_token_id,
        decoder_start_token_id=tokenizer.pad_token_id,
        eos_token_id=0,
        **SEQ2SEQ_CONFIG,
    )
    model = transformers.MarianMTModel(config)
    model.final_logits_bias.normal_(0, SEQ2SEQ_CONFIG["init_std"])
    return model, tokenizer


def _create_m2m_100(directory):
    tokenizer_files = _train_tokenizer(directory, leading_tokens=["<s>", "<pad>", "</s>", "<unk>"])
    tokenizer = transformers.M2M100Tokenizer(tokenizer_files.vocab_path, tokenizer_files.model_path)
    used_token_count = max(tokenizer.lang_token_to_id.values()) + 1
    vocab_size = used_token_count + M2M_100_UNUSED_TOKEN_COUNT
    config = transformers.M2M100Config(vocab_size=vocab_size, **SEQ2SEQ_CONFIG)
    return transformers.M2M100ForConditionalGeneration(config), tokenizer


def _create_gated_t5():
    """Return a T5 with the gated activation of FLAN-T5 and mT5. t5-small covers the ungated one."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    config = transformers.T5Config(
        d_model=32,
        d_kv=6,
        d_ff=48,
        num_layers=2,
        num_heads=4,
        feed_forward_proj="gated-gelu",
        decoder_start_token_id=0,
    )
    return transformers.T5ForConditionalGeneration(config), tokenizer
