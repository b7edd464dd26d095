"""Tests of the data set's version hash and its train/test split."""

import pytest

from surtitle.flywheel.dataset import Dataset, split_by_meeting
from surtitle.flywheel.examples import Example
from tests.support.general_set import GENERAL_EXAMPLES


def reverse_id(identifier):
    return identifier[::-1]


def get_meetings(examples):
    return {example.meeting for example in examples}


@pytest.fixture(scope="module")
def dataset():
    """A split of meetings in which half of the examples are labeled by a teacher model."""
    teacher_examples = [
        Example(f"source {index}", "correction", meeting=example.meeting, labelled_by="teacher")
        for index, example in enumerate(GENERAL_EXAMPLES)
    ]
    return split_by_meeting([*GENERAL_EXAMPLES, *teacher_examples], hash_id=reverse_id)


def test_split_by_meeting_holds_out_whole_meetings(dataset):
    assert dataset.test
    assert get_meetings(dataset.train).isdisjoint(get_meetings(dataset.test))


def test_split_by_meeting_hashes_meeting_ids(dataset):
    assert GENERAL_EXAMPLES[0].meeting not in get_meetings([*dataset.train, *dataset.test])


def test_split_by_meeting_excludes_model_labeled_examples_from_test_set(dataset):
    assert {example.labelled_by for example in dataset.test} == {"import"}


def test_version_hash_matches_stored_versions():
    training_example = Example(
        "Good morning",
        "Guten Morgen",
        machine="Morgen",
        meeting="m1",
        person="p1",
        labelled_by="people",
    )
    test_example = Example("Hello", "你好")

    assert Dataset(train=[training_example], test=[test_example]).version == "fe529d97fecd"
