"""The effect of fine-tuning on translation from English to German.

\b
sft  `flywheel run` on chat corrections, and on shuffled corrections as a negative control
dpo  one epoch of LoRA on post-edits, with and without DPO after it

TEXT_DIRECTORY holds `chat_en_de.jsonl` (doc, en, de), `ntrex.jsonl` (en, de) and
`postedit_en_de.jsonl` (doc, source, mt, post_edit).
"""

import json
import random
import time
from operator import attrgetter

import click
import msgspec

from benchmarks.common.arguments import create_parts_argument, text_directory_argument
from benchmarks.common.captioning import create_model_provider
from benchmarks.common.json_lines import read_json_lines, write_json_lines
from benchmarks.common.results import record_result
from benchmarks.common.servers import create_scratch_directory
from surtitle.app.flywheel_wiring import create_model_access
from surtitle.flywheel.dataset import Dataset
from surtitle.flywheel.evaluation.gate import evaluate_predictors
from surtitle.flywheel.example_files import read_translation_examples
from surtitle.flywheel.results import Outcome
from surtitle.flywheel.settings import FlywheelSettings
from surtitle.flywheel.tasks import TranslationTask
from tests.support.processes import run_command

LANGUAGE_OPTIONS = ("--from=en", "--to=de")
# Every nth dialogue is held out.
HELD_OUT_DIALOGUE_STEP = 5
DPO_TRAIN_EXAMPLE_COUNT = 500
DPO_TEST_EXAMPLE_COUNT = 200


def shuffle_corrections(examples):
    """Return `examples` with their corrections permuted, which leaves nothing to learn."""
    permuted_examples = random.Random(0).sample(examples, len(examples))
    return [
        example | {"correction": other_example["correction"]}
        for example, other_example in zip(examples, permuted_examples, strict=True)
    ]


def run_flywheel_json(data_directory, *arguments):
    """Run a `surtitle flywheel` subcommand, and return its decoded JSON output."""
    result = run_command("flywheel", *arguments, "--format=json", data_dir=data_directory)
    return json.loads(result.stdout)


def measure_training_run(examples, test_paths_by_name):
    """Import `examples` into a new store and train. Evaluate the model if it is released."""
    with create_scratch_directory() as data_directory:
        started_at_s = time.monotonic()
        examples_path = write_json_lines(data_directory / "in.jsonl", examples)
        run_command("flywheel", "import", examples_path, *LANGUAGE_OPTIONS, data_dir=data_directory)
        run_result = run_flywheel_json(data_directory, "run", "--promote")
        metrics = {
            "outcome": run_result["outcome"],
            "reason": run_result["tasks"][0]["reason"],
            "elapsed_s": round(time.monotonic() - started_at_s),
        }
        if run_result["outcome"] == Outcome.RELEASED:
            for name, test_path in test_paths_by_name.items():
                scores = run_flywheel_json(data_directory, "evaluate", test_path, *LANGUAGE_OPTIONS)
                metrics[name] = scores["chrF"]
    return metrics


def measure_sft(text_directory):
    """Record a training run on the chat corrections, and one on the shuffled corrections."""
    rows = read_json_lines(text_directory / "chat_en_de.jsonl")
    dialogues = sorted({row["doc"] for row in rows})
    held_out_dialogues = dialogues[::HELD_OUT_DIALOGUE_STEP]
    held_out_rows = [row for row in rows if row["doc"] in held_out_dialogues]
    # The examples are imported without their `doc` column.
    examples = [
        {"source": row["en"], "correction": row["de"]}
        for row in rows
        if row["doc"] not in held_out_dialogues
    ]
    examples_by_condition = {"shuffled": shuffle_corrections(examples), "chat": examples}
    with create_scratch_directory() as directory:
        test_paths_by_name = {
            "held_out": write_json_lines(directory / "held_out.jsonl", held_out_rows),
            "news": text_directory / "ntrex.jsonl",
        }
        for condition, training_examples in examples_by_condition.items():
            metrics = measure_training_run(training_examples, test_paths_by_name)
            record_result(f"fine_tuning:sft:{condition}", metrics)


def measure_dpo(text_directory):
    """Record the scores of SFT followed by DPO, against those of SFT alone."""
    examples = read_translation_examples(text_directory / "postedit_en_de.jsonl", "en", "de")
    # Sorting by document keeps the training documents out of the test set.
    examples = sorted(examples, key=attrgetter("meeting"))
    dataset = Dataset(
        train=examples[:DPO_TRAIN_EXAMPLE_COUNT], test=examples[-DPO_TEST_EXAMPLE_COUNT:]
    )
    models = create_model_access(create_model_provider())
    sft_task = TranslationTask("en>de", models, FlywheelSettings(epochs=1, dpo=False))
    dpo_task = TranslationTask("en>de", models, FlywheelSettings(epochs=1, dpo=True))
    with create_scratch_directory() as checkpoint_directory:
        # DPO resumes from the SFT checkpoint. The first merged model is moved, because an
        # existing one would make the second run skip its merge step.
        sft_model_directory = sft_task.train_model(dataset, checkpoint_directory)
        sft_model_directory = sft_model_directory.rename(checkpoint_directory / "sft-only")
        dpo_model_directory = dpo_task.train_model(dataset, checkpoint_directory)
        evaluation = evaluate_predictors(
            baseline=sft_task.load_predictor(sft_model_directory),
            candidate=dpo_task.load_predictor(dpo_model_directory),
            test_sets={"test": dataset.test},
            metrics=dpo_task.metrics,
        )
    record_result("fine_tuning:dpo", msgspec.to_builtins(evaluation.scores.sets["test"]))


@click.command(help=__doc__)
@text_directory_argument
@create_parts_argument({"sft": measure_sft, "dpo": measure_dpo})
def main(text_directory, parts):
    for measure_part in parts:
        measure_part(text_directory)


if __name__ == "__main__":
    main()
