"""Plots the stored results of `benchmarks.streaming_latency` as docs/speakers.svg."""

import re
from pathlib import Path
from typing import NamedTuple

import click
from matplotlib import pyplot

from benchmarks.common.results import load_results

PLOT_PATH = Path(__file__).parents[1] / "docs" / "speakers.svg"
FIGURE_SIZE_INCHES = (7.5, 4.2)
GRID_OPACITY = 0.3


class SeriesStyle(NamedTuple):
    """The appearance of one system's lines."""

    label: str
    color: str


class DataPoint(NamedTuple):
    """The word latency of one run."""

    admitted_speaker_count: int
    p50_ms: int
    worst_p95_ms: int


STYLES_BY_SYSTEM = {
    "embedded": SeriesStyle("Surtitle, embedded", "#1565c0"),
    "kafka": SeriesStyle("Surtitle on Kafka", "#00897b"),
    "peer": SeriesStyle("WhisperLiveKit", "#c62828"),
}


def load_data_points(system):
    """Return the runs of `system` that have no option except a duration, by speaker count."""
    data_points = []
    for run_name, metrics in load_results().items():
        run_match = re.fullmatch(rf"{system}:(?P<speaker_count>\d+)(:s=\d+)?", run_name)
        # A run without any correct word has no latency.
        if run_match and metrics["word_p50_ms"] is not None:
            admitted_count = int(run_match["speaker_count"]) - metrics["rejected"]
            data_points.append(
                DataPoint(admitted_count, metrics["word_p50_ms"], metrics["worst_p95_ms"])
            )
    return sorted(data_points)


@click.command(help=__doc__)
def main():
    # Write text as SVG text elements instead of paths.
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=FIGURE_SIZE_INCHES, layout="constrained")
    for system, (label, color) in STYLES_BY_SYSTEM.items():
        data_points = load_data_points(system)
        if not data_points:
            continue
        speaker_counts, p50_values_ms, p95_values_ms = zip(*data_points, strict=True)
        axes.plot(speaker_counts, p50_values_ms, "o-", color=color, label=f"{label}, p50")
        axes.plot(
            speaker_counts, p95_values_ms, ".--", color=color, label=f"{label}, worst stream's p95"
        )
    axes.set(xlabel="Concurrent speakers", ylabel="Word latency (ms)", yscale="log")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=GRID_OPACITY)
    axes.legend(frameon=False)
    # Without a date, the same results give the same file.
    figure.savefig(PLOT_PATH, metadata={"Date": None})


if __name__ == "__main__":
    main()
