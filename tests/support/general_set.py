"""The English and German sentence pairs of the bundled general test set."""

from surtitle.flywheel.example_files import read_translation_examples
from surtitle.flywheel.tasks import GENERAL_SET_DIRECTORY

GENERAL_EXAMPLES = read_translation_examples(GENERAL_SET_DIRECTORY / "translation.csv", "en", "de")
GERMAN_BY_ENGLISH = {example.source: example.correction for example in GENERAL_EXAMPLES}
