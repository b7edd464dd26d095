"""Whisper decodes all Mandarin in Simplified Chinese. This converts text to and from that form.

Whisper has one language token for both scripts, and otherwise alternates between them. One script
in the decoder keeps a character's probability from being split between its two forms.
"""

from collections.abc import Sequence

from surtitle.models.recognition.requests import TimedWord, TranscriptionRequest
from surtitle.text.scripts import convert_script_by_phrase, convert_to_half_width

DECODER_LANGUAGE = "zh"
MANDARIN_LANGUAGES = {"zh", "zh-TW"}
# Whisper imitates the script and the punctuation of its prompt. It would omit speech that repeats
# the prompt, so this is an unlikely utterance: "This is a Mandarin recording, and it follows."
STYLE_PROMPT = "这是一段普通话录音,内容如下。"


def is_mandarin_output(request: TranscriptionRequest) -> bool:
    """Return whether the words of `request` and of its hypothesis are in Mandarin."""
    return request.language in MANDARIN_LANGUAGES and not request.translate_to_english


def convert_to_decoder_form(request: TranscriptionRequest, words: Sequence[str]) -> list[str]:
    """Return `words`, which are in the output language of `request`, as Whisper generates them.

    Mandarin becomes simplified, with ASCII punctuation: a full-width comma would take three tokens.
    """
    if not is_mandarin_output(request):
        return list(words)
    simplified_words = convert_script_by_phrase(words, DECODER_LANGUAGE)
    return [convert_to_half_width(word) for word in simplified_words]


def convert_timed_words(
    words: Sequence[TimedWord], language: str, preceding_words: Sequence[str]
) -> list[TimedWord]:
    """Return `words` in the script of `language`. `preceding_words` are in the decoder's form."""
    texts = convert_script_by_phrase([word.text for word in words], language, preceding_words)
    return [word._replace(text=text) for word, text in zip(words, texts, strict=True)]
