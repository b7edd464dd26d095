"""Extracts the numbers from a text, to check that a generated reply is grounded in its input."""

import re

# "One" and 一 are omitted, because they mostly act as articles.
SPELLED_NUMBER_PATTERN = re.compile(
    r"\b(?:two|twice|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|half|double|"
    r"(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion)\b"
    r"|[两二三四五六七八九十百千万亿]+"
)
NUMERAL_PATTERN = re.compile(r"\d+(?:\.\d+)?")
THOUSANDS_SEPARATOR_PATTERN = re.compile(r"(?<=\d),(?=\d{3})")


def extract_numbers(text: str) -> set[float | str]:
    """Return the numerals in `text` as floats, and its spelled-out numbers as lowercase strings."""
    numerals = NUMERAL_PATTERN.findall(THOUSANDS_SEPARATOR_PATTERN.sub("", text))
    spelled_numbers = SPELLED_NUMBER_PATTERN.findall(text.lower())
    return {*map(float, numerals), *spelled_numbers}
