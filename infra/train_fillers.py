"""Trains the bundled filler classifier: `python -m infra.train_fillers TEXT_DIRECTORY`.

`infra/filler_data.py` describes TEXT_DIRECTORY. `infra/filler_lines.txt` adds model-labelled lines.
"""

from pathlib import Path

import click

from benchmarks.common.arguments import text_directory_argument
from infra.filler_data import (
    Split,
    read_chinese_utterances,
    read_english_utterances,
    read_fluent_utterances,
)
from surtitle.flywheel.disfluency_markup import parse_markup
from surtitle.flywheel.training.fillers import train_filler_classifier
from surtitle.flywheel.training.loop import TrainingConfig
from surtitle.models.fillers.classifier import BUNDLED_WEIGHTS_DIRECTORY

SUPPLEMENTARY_LINES_PATH = Path(__file__).with_name("filler_lines.txt")
TRAINING_CONFIG = TrainingConfig(epoch_count=6, learning_rate=1.5e-3, batch_size=16)
# Oversampling: additional copies of the Chinese sentences that contain a filler.
CHINESE_FILLER_EXTRA_COPY_COUNT = 2
SUPPLEMENTARY_COPY_COUNT = 2


def build_training_set(text_directory):
    """Return the training split of each data set, followed by the oversampled utterances."""
    chinese_utterances = read_chinese_utterances(text_directory, Split.TRAIN)
    chinese_filler_utterances = [
        utterance for utterance in chinese_utterances if "filler" in utterance.labels
    ]
    supplementary_lines = SUPPLEMENTARY_LINES_PATH.read_text("utf-8").splitlines()
    supplementary_utterances = [parse_markup(line) for line in supplementary_lines]

    utterances = read_english_utterances(text_directory, Split.TRAIN)
    utterances += chinese_utterances
    utterances += read_fluent_utterances(text_directory)
    utterances += chinese_filler_utterances * CHINESE_FILLER_EXTRA_COPY_COUNT
    utterances += supplementary_utterances * SUPPLEMENTARY_COPY_COUNT
    return utterances


@click.command(help=__doc__)
@text_directory_argument
@click.option(
    "--output",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=BUNDLED_WEIGHTS_DIRECTORY,
    help="The directory for the weights. By default, the bundled weights are replaced.",
)
def main(text_directory, output_directory):
    loss = train_filler_classifier(
        build_training_set(text_directory),
        initial_weights_directory=None,
        output_directory=output_directory,
        config=TRAINING_CONFIG,
    )
    print(f"loss {loss:.3f}")


if __name__ == "__main__":
    main()
