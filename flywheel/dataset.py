"""A versioned data set, and its split into training and test examples."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from surtitle.flywheel.examples import Example

VERSION_LENGTH = 12
TARGET_TEST_FRACTION = 0.15
MAX_TEST_FRACTION = 0.5
MIN_TARGET_TEST_SIZE = 20
MAX_TARGET_TEST_SIZE = 1000


@dataclass
class Dataset:
    """Curated examples, with pseudonymized meeting and person IDs."""

    train: list[Example] = field(default_factory=list)
    test: list[Example] = field(default_factory=list)

    @property
    def version(self) -> str:
        """A hash of the contents. It is stored, so its encoding must not change."""
        encoded_splits = msgspec.json.encode([self.train, self.test])
        return hashlib.sha256(encoded_splits).hexdigest()[:VERSION_LENGTH]

    @property
    def preference_examples(self) -> list[Example]:
        """The training examples for DPO: those with a machine output that was changed."""
        return [
            example
            for example in self.train
            if example.machine and example.machine != example.correction
        ]


def split_by_meeting(examples: Sequence[Example], hash_id: Callable[[str], str]) -> Dataset:
    """Assign whole meetings to the training set or the test set, and pseudonymize the IDs.

    Meetings are taken in the order of their SHA-256, which keeps the test set mostly stable between
    versions. The model-labeled examples of a test meeting are dropped.
    """
    examples_by_meeting_digest = defaultdict(list)
    for example in examples:
        meeting_digest = hashlib.sha256(example.meeting.encode()).digest()
        pseudonymized_example = replace(
            example, meeting=hash_id(example.meeting), person=hash_id(example.person)
        )
        examples_by_meeting_digest[meeting_digest].append(pseudonymized_example)

    target_test_size = max(MIN_TARGET_TEST_SIZE, TARGET_TEST_FRACTION * len(examples))
    target_test_size = min(target_test_size, MAX_TARGET_TEST_SIZE)
    max_test_size = MAX_TEST_FRACTION * len(examples)
    dataset = Dataset()
    for _, meeting_examples in sorted(examples_by_meeting_digest.items()):
        test_size = len(dataset.test)
        if test_size < target_test_size and test_size + len(meeting_examples) <= max_test_size:
            dataset.test.extend(
                example for example in meeting_examples if not example.is_model_labeled
            )
        else:
            dataset.train.extend(meeting_examples)
    return dataset
