"""Tests of the deduplication and junk filters."""

import pytest

from surtitle.flywheel.curation import remove_junk, remove_near_duplicates
from surtitle.flywheel.examples import Example
from tests.support.general_set import GENERAL_EXAMPLES, GERMAN_BY_ENGLISH

FIRST_EXAMPLE = GENERAL_EXAMPLES[0]
VALID_EXAMPLES = GENERAL_EXAMPLES[:60]
VANDALIZED_EXAMPLES = [
    Example(FIRST_EXAMPLE.source, correction, meeting=FIRST_EXAMPLE.meeting)
    for correction in ("aaaaaaaa lol", "xxx", FIRST_EXAMPLE.source)
]
MISALIGNED_EXAMPLES = [
    Example(example.source, unrelated_example.correction, meeting="other")
    for example, unrelated_example in zip(
        GENERAL_EXAMPLES[100:160], GENERAL_EXAMPLES[200:260], strict=True
    )
]
MAX_KEPT_MISALIGNED_COUNT = 24


def translate_batch(sources):
    return [GERMAN_BY_ENGLISH[source] for source in sources]


@pytest.fixture(scope="module")
def kept_examples():
    examples = [*VALID_EXAMPLES, *VANDALIZED_EXAMPLES, *MISALIGNED_EXAMPLES]
    return set(remove_junk(examples, translate_batch))


def test_remove_junk_keeps_valid_corrections(kept_examples):
    assert kept_examples.issuperset(VALID_EXAMPLES)


def test_remove_junk_drops_vandalized_corrections(kept_examples):
    assert kept_examples.isdisjoint(VANDALIZED_EXAMPLES)


def test_remove_junk_drops_most_misaligned_corrections(kept_examples):
    assert len(kept_examples.intersection(MISALIGNED_EXAMPLES)) <= MAX_KEPT_MISALIGNED_COUNT


def test_remove_near_duplicates_keeps_first_of_similar_examples():
    source = " ".join(example.source for example in GENERAL_EXAMPLES[:6])
    correction = " ".join(example.correction for example in GENERAL_EXAMPLES[:6])
    original = Example(source, correction)
    near_duplicate = Example(source.upper() + "!", correction + " Ja")
    unrelated_example = GENERAL_EXAMPLES[7]

    distinct_examples = remove_near_duplicates([original, near_duplicate, unrelated_example])

    assert distinct_examples == [original, unrelated_example]
