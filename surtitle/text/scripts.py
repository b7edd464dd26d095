"""Script and punctuation normalization for Chinese and Japanese."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

import opencc

from surtitle.text.mandarin_dictionary import compute_unigram_logprob

_OPENCC_CONFIGS = {"zh": "t2s", "zh-TW": "s2tw"}
_HALF_WIDTH_MARKS = ",?!:;"
_FULL_WIDTH_MARKS = "，？！：；"
_FULL_WIDTH_PUNCTUATION = str.maketrans(_HALF_WIDTH_MARKS, _FULL_WIDTH_MARKS)
_HALF_WIDTH_PUNCTUATION = str.maketrans(_FULL_WIDTH_MARKS, _HALF_WIDTH_MARKS)
_PUNCTUATION_AFTER_CJK_PATTERN = re.compile(r"(?<=[\u3040-\u9fff])[,?!:;]+")
_SPACE_BEFORE_CJK_PATTERN = re.compile(r"^\s+(?=[\u3000-\u9fff])")
# Simplified Chinese keeps 著 in words such as 著名 and 原著, and writes 着 for its other uses.
# OpenCC converts none of them (`t2s`) or too many (`tw2s`), so the language model decides.
_AMBIGUOUS_CHARACTER = "著"
_AMBIGUOUS_CHARACTER_REPLACEMENT = "着"
# The characters on each side of the ambiguous character that the language model scores with it.
_AMBIGUITY_CONTEXT_LENGTH = 4


@cache
def _get_converter(language: str) -> opencc.OpenCC:
    return opencc.OpenCC(_OPENCC_CONFIGS[language])


def _convert_to_full_width(punctuation: re.Match[str]) -> str:
    return punctuation[0].translate(_FULL_WIDTH_PUNCTUATION)


def normalize_script(text: str, language: str) -> str:
    """Apply the orthography of `language` to `text`.

    Chinese is converted to simplified (`zh`) or traditional (`zh-TW`) characters. Chinese and
    Japanese get full-width punctuation and no leading space. Other languages are unchanged.
    """
    if language in _OPENCC_CONFIGS:
        text = _get_converter(language).convert(text)
    elif language != "ja":
        return text
    text = _SPACE_BEFORE_CJK_PATTERN.sub("", text)
    return _PUNCTUATION_AFTER_CJK_PATTERN.sub(_convert_to_full_width, text)


def convert_to_half_width(text: str) -> str:
    """Return `text` with ASCII punctuation in place of the full-width forms."""
    return text.translate(_HALF_WIDTH_PUNCTUATION)


def convert_script_by_phrase(
    words: Sequence[str], language: str, preceding_words: Sequence[str] = ()
) -> list[str]:
    """Return each of `words` in the script of `language`, which is `zh` or `zh-TW`.

    The form of a character depends on its phrase (头发 is 頭髮, but 发现 is 發現), and a phrase can
    span words. `preceding_words` are context only, and must be in the script of `words`.
    """
    all_words = [*preceding_words, *words]
    # OpenCC truncates its input at a null character, which a model's vocabulary can contain.
    parts = "".join(all_words).split("\0")
    text = "\0".join(map(_get_converter(language).convert, parts))
    if language == "zh":
        text = _resolve_ambiguous_characters(text)
    return split_at_word_offsets(text, all_words)[len(preceding_words) :]


def split_at_word_offsets(text: str, words: Sequence[str]) -> list[str]:
    """Split `text`, which has one character for each in `words`, at the boundaries of `words`."""
    offsets = [0, *accumulate(map(len, words))]
    if len(text) != offsets[-1]:
        raise ValueError(f"text has {len(text)} characters, but words has {offsets[-1]}")
    return [text[start:end] for start, end in pairwise(offsets)]


def _resolve_ambiguous_characters(text: str) -> str:
    """Replace each `_AMBIGUOUS_CHARACTER` of the simplified `text` where that is more probable."""
    characters = list(text)
    for match in re.finditer(_AMBIGUOUS_CHARACTER, text):
        before = text[: match.start()][-_AMBIGUITY_CONTEXT_LENGTH:]
        after = text[match.end() :][:_AMBIGUITY_CONTEXT_LENGTH]
        original_logprob = compute_unigram_logprob(before + _AMBIGUOUS_CHARACTER + after)
        replaced_text = before + _AMBIGUOUS_CHARACTER_REPLACEMENT + after
        if compute_unigram_logprob(replaced_text) > original_logprob:
            characters[match.start()] = _AMBIGUOUS_CHARACTER_REPLACEMENT
    return "".join(characters)
