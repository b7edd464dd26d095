"""Generates pseudoword glossaries and long meetings."""

import asyncio
import random
from collections.abc import Sequence

from surtitle.schemas.glossary import Glossary
from tests.support.api_client import ApiClient
from tests.support.texts import BUDGET, PLAN

TYPICAL_GLOSSARY_SIZE = 100
LARGE_GLOSSARY_SIZE = 5000

SYLLABLE_ONSETS = [*"bdfgklmnprstvz", "br", "dr", "gr", "kr", "st", "tr", "sh", "ch", "th", *"hjw"]
VOWELS = "aeiou"
# Three syllables are twice as likely as two.
SYLLABLE_COUNTS = [2, 3, 3]
NAME_SUFFIXES = ["", "n", "x", "l", "ra", "s"]

LINE_TEXTS = (BUDGET, PLAN)
SPEAKER_COUNT = 10
WORD_DURATION_MS = 3000


def generate_names(name_count: int, seed: int = 0) -> list[str]:
    """Return `name_count` distinct, pronounceable, capitalized pseudowords."""
    random_generator = random.Random(seed)
    # A dict serves as a set that keeps the insertion order.
    names = {}
    while len(names) < name_count:
        name = ""
        for _ in range(random_generator.choice(SYLLABLE_COUNTS)):
            name += random_generator.choice(SYLLABLE_ONSETS)
            name += random_generator.choice(VOWELS)
        name += random_generator.choice(NAME_SUFFIXES)
        names[name.title()] = None
    return list(names)


def build_padded_glossary(
    terms: Sequence[list[str]], term_count: int = LARGE_GLOSSARY_SIZE
) -> Glossary:
    """Return the `[English, German]` rows `terms`, padded to `term_count` with pseudowords."""
    padding_terms = [[name, ""] for name in generate_names(term_count - len(terms))]
    return Glossary(languages=["en", "de"], terms=[*padding_terms, *terms])


async def populate_meeting(api_client: ApiClient, line_count: int) -> None:
    """Send `line_count` lines on text tracks, and wait until the meeting's history has them."""
    lines = [
        f"{LINE_TEXTS[index % len(LINE_TEXTS)]} Number {index}." for index in range(line_count)
    ]
    uploads = [
        api_client.send_text_lines(
            *lines[speaker_index::SPEAKER_COUNT],
            word_duration_ms=WORD_DURATION_MS,
            speaker=f"Speaker {speaker_index}",
        )
        for speaker_index in range(SPEAKER_COUNT)
    ]
    await asyncio.gather(*uploads)
    await api_client.wait_for_lines(line_count)
