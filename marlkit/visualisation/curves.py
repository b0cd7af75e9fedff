"""A run's `curves.png`."""

import math
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from marlkit.metrics import Row
from marlkit.storage.atomic_write import open_atomic

_METRIC_TITLES = {
    "return": "Reward per episode",
    "length": "Episode length",
    "learning_rate": "Learning rate",
    "win": "Win rate",
}


def draw_curves(rows: list[Row], path: Path) -> None:
    metric_names = [
        metric
        for metric in _METRIC_TITLES
        if metric != "win" or any("eval/win" in row for row in rows)
    ]
    figure = Figure(figsize=(9, 3 * math.ceil(len(metric_names) / 2)), layout="constrained")
    for index, metric in enumerate(metric_names, start=1):
        axes = figure.add_subplot(math.ceil(len(metric_names) / 2), 2, index)
        for column, label, style in (
            (metric, "training", "-"),
            (f"eval/{metric}", "evaluation", "o"),
            (f"opponent/{metric}", "opponent, training", "-"),
            (f"eval/opponent/{metric}", "opponent, evaluation", "o"),
        ):
            if points := [(row["step"], row[column]) for row in rows if column in row]:
                axes.plot(*zip(*points, strict=True), style, label=label, markersize=4)
        axes.set(title=_METRIC_TITLES[metric], xlabel="steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if index == 1 and axes.lines:
            axes.legend()
    with open_atomic(path) as file:
        figure.savefig(file, format="png", dpi=100)
