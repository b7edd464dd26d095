"""Runs a real llama.cpp server with a small chat model, which it converts to GGUF."""

import json
import re

import gguf
from safetensors.torch import load_file

from infra.kafka import find_free_port
from surtitle.models.checkpoints import resolve_checkpoint
from tests.support.processes import ServerProcess

SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT_LENGTH = 4096


def start_llama_server(directory):
    """Start `llama-server` on a free port, with its model and log in `directory`."""
    model_path = directory / "model.gguf"
    _convert_to_gguf(resolve_checkpoint(SMALL_CHAT_MODEL), model_path)
    port = find_free_port()
    command = ["llama-server", "--model", model_path]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", str(CONTEXT_LENGTH), "--threads", "1"]
    return ServerProcess(command, port, directory / "llama-server.log", ready_path="/health")


def _convert_to_gguf(checkpoint_directory, output_path):
    config = _read_json(checkpoint_directory / "config.json")
    writer = gguf.GGUFWriter(output_path, "llama")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, config, checkpoint_directory)
    _add_tensors(writer, config, checkpoint_directory)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read_json(path):
    return json.loads(path.read_text("utf-8"))


def _add_hyperparameters(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer, config, checkpoint_directory):
    tokenizer = _read_json(checkpoint_directory / "tokenizer.json")
    tokenizer_config = _read_json(checkpoint_directory / "tokenizer_config.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    token_types = [
        gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL
        for token in tokens
    ]
    merges = [
        merge if isinstance(merge, str) else " ".join(merge)
        for merge in tokenizer["model"]["merges"]
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(token_types)
    writer.add_token_merges(merges)
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])


def _add_tensors(writer, config, checkpoint_directory):
    head_counts = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(checkpoint_directory / "model.safetensors").items():
        projection_match = re.search(r"([qk])_proj", name)
        if projection_match:
            tensor = _interleave_rotary_pairs(tensor, head_counts[projection_match[1]])
        # llama.cpp accepts matrices in fp16, but requires vectors in fp32.
        stored_tensor = tensor.half() if tensor.dim() == 2 else tensor.float()
        writer.add_tensor(name_map.get_name(name, [".weight"]), stored_tensor.numpy())


def _interleave_rotary_pairs(weight, head_count):
    """Make each RoPE pair adjacent, as llama.cpp expects. transformers stores two half-heads."""
    half_heads = weight.view(head_count, 2, -1, weight.shape[1])
    return half_heads.transpose(1, 2).reshape(weight.shape)
