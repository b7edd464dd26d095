"""A causal language model that runs in this process, through transformers."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import llguidance.hf
import llguidance.numpy
import torch
import transformers
from torch import Tensor

from surtitle.models.errors import ModelError
from surtitle.models.llm.base import ChatMessage, JsonSchema
from surtitle.models.pretrained import limit_torch_to_one_thread

ZERO_WIDTH_SPACE = "\u200b"
# Generation runs at a lower priority than captioning.
GENERATION_NICENESS = 15

type LogitsProcessor = Callable[[Tensor, Tensor], Tensor]


def create_4bit_config() -> transformers.BitsAndBytesConfig:
    """Return the NF4 quantization settings that serving and training share."""
    return transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")


def encode_prompt(tokenizer: Any, messages: Sequence[ChatMessage]) -> list[int]:
    """Return the token ids of `messages` in the tokenizer's chat template.

    Special tokens in the messages are escaped, so that speech cannot inject a turn boundary.
    """
    added_tokens = tokenizer.added_tokens_decoder.values()
    special_tokens = [str(token) for token in added_tokens if token.special]
    escaped_messages = [
        message | {"content": _escape_special_tokens(message["content"], special_tokens)}
        for message in messages
    ]
    encoding = tokenizer.apply_chat_template(
        escaped_messages, add_generation_prompt=True, enable_thinking=False, return_dict=True
    )
    return list(encoding["input_ids"])


def _escape_special_tokens(text: str, special_tokens: Sequence[str]) -> str:
    """Insert a zero-width space into each special token, so that it is tokenized as plain text."""
    for token in special_tokens:
        text = text.replace(token, f"{token[0]}{ZERO_WIDTH_SPACE}{token[1:]}")
    return text


def _initialize_generation_thread() -> None:
    limit_torch_to_one_thread()
    # Only Linux has per-thread niceness. Elsewhere the call would affect the whole process.
    if sys.platform == "linux":
        os.nice(GENERATION_NICENESS)


class LocalChatModel:
    """A `ChatModel` that generates one reply at a time on a dedicated low-priority thread."""

    def __init__(self, name: str, checkpoint_directory: str, device: str, four_bit: bool) -> None:
        self.name = name
        self.is_low_latency = device == "cuda"
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(checkpoint_directory)
        if not self.tokenizer.chat_template:
            raise ModelError("its tokenizer has no chat template; use an instruction-tuned model")
        self._model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint_directory,
            device_map=device,
            dtype="auto" if device == "cuda" else torch.float32,
            quantization_config=create_4bit_config() if four_bit else None,
        )
        self._executor = ThreadPoolExecutor(
            max_workers=1, thread_name_prefix="chat", initializer=_initialize_generation_thread
        )

    def generate_reply(
        self,
        messages: Sequence[ChatMessage],
        max_tokens: int,
        timeout_s: float,
        schema: JsonSchema | None = None,
    ) -> str:
        """Return the reply. `timeout_s` includes the time spent queued behind other requests."""
        deadline_s = time.monotonic() + timeout_s
        future = self._executor.submit(
            self._generate_before_deadline, messages, max_tokens, deadline_s, schema
        )
        try:
            return future.result()
        except TimeoutError:
            raise ModelError(f"{self.name} timed out after {timeout_s:g} s") from None

    def _generate_before_deadline(
        self,
        messages: Sequence[ChatMessage],
        max_tokens: int,
        deadline_s: float,
        schema: JsonSchema | None,
    ) -> str:
        """Generate the reply, or raise `TimeoutError` once the monotonic `deadline_s` passes."""
        prompt_ids = encode_prompt(self.tokenizer, messages)
        prompt_length = len(prompt_ids)
        input_ids = torch.tensor([prompt_ids]).to(self._model.device)
        remaining_s = deadline_s - time.monotonic()
        if remaining_s <= 0:
            raise TimeoutError
        logits_processors = None
        if schema:
            logits_processors = [self._create_schema_constraint(schema, prompt_length)]
        (output_ids,) = self._model.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            do_sample=False,
            max_new_tokens=max_tokens,
            max_time=remaining_s,
            logits_processor=logits_processors,
        )
        if time.monotonic() > deadline_s:
            raise TimeoutError
        return str(self.tokenizer.decode(output_ids[prompt_length:], skip_special_tokens=True))

    @cached_property
    def _grammar_tokenizer(self) -> llguidance.LLTokenizer:
        return llguidance.hf.from_tokenizer(self.tokenizer, self._model.config.vocab_size)

    def _create_schema_constraint(self, schema: JsonSchema, prompt_length: int) -> LogitsProcessor:
        """Return a logits processor for constrained decoding of JSON that matches `schema`."""
        grammar = llguidance.LLMatcher.grammar_from_json_schema(
            dict(schema), {"whitespace_flexible": False}
        )
        matcher = llguidance.LLMatcher(self._grammar_tokenizer, grammar, log_level=0)
        bitmask = llguidance.numpy.allocate_token_bitmask(1, self._grammar_tokenizer.vocab_size)

        def mask_logits(token_ids: Tensor, logits: Tensor) -> Tensor:
            if token_ids.shape[1] > prompt_length:
                matcher.consume_token(int(token_ids[0, -1]))
            llguidance.numpy.fill_next_token_bitmask(matcher, bitmask)
            masked_logits = logits.float().cpu().numpy()
            llguidance.numpy.apply_token_bitmask_inplace(masked_logits, bitmask)
            return torch.from_numpy(masked_logits).to(logits.device)

        return mask_logits
