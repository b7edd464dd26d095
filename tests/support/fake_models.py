"""Deterministic fake translation and chat models."""

import json

from surtitle.models.translation.base import TranslatedWord, TranslationResult

FAILURE_TRIGGER_WORD = " poison"


class FakeTranslator:
    """Translates each word to uppercase. A batch that contains `FAILURE_TRIGGER_WORD` fails."""

    max_batch_size = 4

    def __init__(self, name="uppercase"):
        self.name = name

    def supports_pair(self, source_language, target_language):
        return True

    def translate(self, batch):
        results = []
        for sentence in batch:
            if FAILURE_TRIGGER_WORD in sentence.words:
                raise RuntimeError("injected translation failure")
            words = [
                TranslatedWord(word.upper(), source_index=index, confidence=1)
                for index, word in enumerate(sentence.words)
            ]
            results.append(TranslationResult(words[len(sentence.forced_words) :]))
        return results


class FakeChatModel:
    """Returns a fixed `reply`, and records each prompt as JSON.

    If `reply` is an exception, it is raised. If it is not a string, it is encoded as JSON.
    """

    name = "model"
    is_low_latency = True

    def __init__(self, reply):
        self._reply = reply
        self.prompts = []

    def generate_reply(self, messages, max_tokens, timeout_s, schema=None):
        self.prompts.append(json.dumps(messages))
        if isinstance(self._reply, Exception):
            raise self._reply
        if isinstance(self._reply, str):
            return self._reply
        return json.dumps(self._reply)
