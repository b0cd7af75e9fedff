"""The report's figures. Each function returns a matplotlib `Figure`, to save in any format."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from matplotlib.typing import ColorType, LineStyleType

from marlkit.report.aggregates import Aggregate, IntervalEstimate
from marlkit.report.statistics import (
    Curve,
    compute_improvement_matrix,
    compute_learning_curve,
    compute_p_value,
)
from marlkit.report.tables import Standing, split_by_task
from marlkit.report.variants import Task

_WIDTH_INCHES = 10
_AXIS_LABELS = {"step": "steps", "seconds": "seconds of training"}
_COLOURS = colormaps["tab10"]
_LINE_STYLES: tuple[LineStyleType, ...] = (  # the next style is used when the colours repeat
    *("-", "--", "-."),
    *((0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 3))),
)
_MAX_P_VALUE_ROWS = 12  # a larger improvement matrix has no space for p-values
_MAX_ANNOTATED_ROWS = 20


class _Style(NamedTuple):
    colour: ColorType
    line_style: LineStyleType


def curves_figure(
    standings: Sequence[Standing],
    metric: str = "return",
    against: Sequence[str] = tuple(_AXIS_LABELS),
) -> Figure:
    """Plot learning curves: a row per task, and a column per x-axis in `against`.

    The axes are "step" and "seconds". A dotted line is an unfinished run.
    """
    standings_by_task, styles = split_by_task(standings), _assign_styles(standings)
    figure = _make_legend_figure(styles, height=1 + 3 * len(standings_by_task))
    grid = figure.subplots(len(standings_by_task), len(against), sharey="row", squeeze=False)
    for panels, (task, task_standings) in zip(grid, standings_by_task.items(), strict=True):
        for axes, axis in zip(panels, against, strict=True):
            for standing in task_standings:
                _draw_runs(axes, standing, metric, axis, styles[standing.variant.algorithm])
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            _style_axes(axes, _AXIS_LABELS[axis])
        panels[0].set_ylabel(_escape_label(metric))
        if len(standings_by_task) > 1:
            _set_task_title(panels[0], task)
    return figure


def _draw_runs(axes: Axes, standing: Standing, metric: str, axis: str, style: _Style) -> None:
    runs = standing.variant.runs
    curve = compute_learning_curve([run for run in runs if run.finished], metric, axis)
    if curve:
        _draw_curve(axes, curve, style)
    for run in runs:
        if not run.finished:
            axes.plot(*run.get_curve(metric, axis), ":", color=style.colour, linewidth=1)
        elif curve is None:  # the runs' logged ranges do not overlap
            axes.plot(*run.get_curve(metric, axis), ".", color=style.colour)


def _draw_curve(axes: Axes, curve: Curve, style: _Style) -> None:
    marker = "o" if len(curve.x) == 1 else ""
    axes.plot(curve.x, curve.y, color=style.colour, linestyle=style.line_style, marker=marker)
    if curve.interval is not None:
        axes.fill_between(curve.x, *curve.interval, color=style.colour, alpha=0.18, linewidth=0)


def plot_scores(standings: Sequence[Standing], metric: str = "return") -> Figure:
    """Plot each variant's IQM, interval and runs, in a panel per task."""
    standings_by_task, styles = split_by_task(standings), _assign_styles(standings)
    algorithms_by_panel = [
        [standing.variant.algorithm for standing in task_standings]
        for task_standings in standings_by_task.values()
    ]
    panel_heights = list(map(_compute_rows_height, algorithms_by_panel))
    figure = _make_figure(sum(panel_heights) + 0.8 * len(panel_heights))
    panels = figure.subplots(len(standings_by_task), height_ratios=panel_heights, squeeze=False)[
        :, 0
    ]
    for axes, row_names, (task, task_standings) in zip(
        panels, algorithms_by_panel, standings_by_task.items(), strict=True
    ):
        for row, (variant, scores, score, lower_bound, upper_bound, *_) in enumerate(
            task_standings
        ):
            colour = styles[variant.algorithm].colour
            if score is not None:
                _draw_estimate(axes, row, IntervalEstimate(score, lower_bound, upper_bound), colour)
            axes.plot(scores, [row] * len(scores), "o", color=colour, markersize=4)
        _label_rows(axes, map(_escape_label, row_names))
        _style_axes(axes, f"final {_escape_label(metric)}")
        if len(standings_by_task) > 1:
            _set_task_title(axes, task)
    return figure


def plot_aggregates(aggregates: Sequence[Aggregate], standings: Sequence[Standing]) -> Figure:
    """Plot each statistic of the normalised scores. `standings` determine the colours."""
    styles, algorithm_names = (
        _assign_styles(standings),
        [aggregate.algorithm for aggregate in aggregates],
    )
    statistic_names = list(aggregates[0].estimates)
    figure = _make_figure(0.8 + _compute_rows_height(algorithm_names))
    panels = figure.subplots(1, len(statistic_names), sharex=True, sharey=True)
    for axes, statistic in zip(panels, statistic_names, strict=True):
        for row, (algorithm, _, estimates, _) in enumerate(aggregates):
            _draw_estimate(axes, row, estimates[statistic], styles[algorithm].colour)
        _style_axes(axes, f"{statistic} of normalised scores")
    _label_rows(panels[0], map(_escape_label, algorithm_names))
    return figure


def plot_profiles(aggregates: Sequence[Aggregate], standings: Sequence[Standing]) -> Figure:
    """Plot the performance profiles. `standings` determine the colours."""
    all_styles = _assign_styles(standings)
    styles = {aggregate.algorithm: all_styles[aggregate.algorithm] for aggregate in aggregates}
    figure = _make_legend_figure(styles, height=4)
    axes = figure.add_subplot()
    for aggregate in aggregates:
        _draw_curve(axes, aggregate.profile, styles[aggregate.algorithm])
    axes.set_ylabel("fraction of runs above the threshold")
    _style_axes(axes, "threshold on the normalised score")
    return figure


def plot_improvement(standings: Sequence[Standing]) -> Figure:
    """Plot the probability that a run of the row's algorithm scores above one of the column's.

    It is the mean over the tasks on which both have scores.
    """
    scored_standings = [standing for standing in standings if standing.scores]
    standings_by_task = split_by_task(scored_standings)
    algorithm_names = list(
        dict.fromkeys(standing.variant.algorithm for standing in scored_standings)
    )
    probability_sums, task_counts = np.zeros((2, len(algorithm_names), len(algorithm_names)))
    for task_standings in standings_by_task.values():
        indices = [algorithm_names.index(standing.variant.algorithm) for standing in task_standings]
        probability_sums[np.ix_(indices, indices)] += compute_improvement_matrix(
            [standing.scores for standing in task_standings]
        )
        task_counts[np.ix_(indices, indices)] += 1
    np.fill_diagonal(task_counts, 0)
    probabilities = probability_sums / np.where(task_counts, task_counts, np.nan)

    figure = _make_figure(0.8 + _compute_rows_height(algorithm_names))
    axes = figure.add_subplot()
    # Limits beyond [0, 1] keep the cell colours light enough for black text.
    image = axes.imshow(
        probabilities, "RdBu", vmin=-0.5, vmax=1.5, aspect="auto", interpolation="none"
    )
    if len(algorithm_names) > _MAX_ANNOTATED_ROWS:
        figure.colorbar(
            image, location="top", boundaries=np.linspace(0, 1, 21), aspect=40, pad=0.01
        )
    else:
        for row, column in np.argwhere(task_counts):
            cell_text = f"{probabilities[row, column]:.2f}"
            if len(standings_by_task) == 1 and len(algorithm_names) <= _MAX_P_VALUE_ROWS:
                p_value = compute_p_value(
                    scored_standings[row].scores, scored_standings[column].scores
                )
                cell_text += f"\np = {p_value:.2g}"
            axes.text(column, row, cell_text, ha="center", va="center", fontsize=8)
    _label_rows(
        axes, (f"{_escape_label(name)}  ({row + 1})" for row, name in enumerate(algorithm_names))
    )
    tick_columns = range(
        0, len(algorithm_names), math.ceil(len(algorithm_names) / _MAX_ANNOTATED_ROWS)
    )
    axes.set_xticks(tick_columns, [f"({column + 1})" for column in tick_columns])
    axes.set_xlabel("probability that the row scores above the column")
    axes.spines[:].set_visible(False)
    return figure


def _assign_styles(standings: Sequence[Standing]) -> dict[str, _Style]:
    """Return one style per algorithm, which is the same in every panel and figure."""
    algorithms = dict.fromkeys(standing.variant.algorithm for standing in standings)
    return {
        algorithm: _Style(
            _COLOURS(index % _COLOURS.N), _LINE_STYLES[index // _COLOURS.N % len(_LINE_STYLES)]
        )
        for index, algorithm in enumerate(algorithms)
    }


def _make_figure(height_inches: float) -> Figure:
    return Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")


def _make_legend_figure(styles: dict[str, _Style], height: float) -> Figure:
    """Return an empty figure of `height` inches, extended by a legend at the bottom."""
    labels = [_escape_label(algorithm, 60) for algorithm in styles]
    figure = _make_figure(height + 0.11 * sum(label.count("\n") + 1 for label in labels))
    handles = [
        Line2D([], [], color=colour, linestyle=line_style) for colour, line_style in styles.values()
    ]
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def _compute_rows_height(row_labels: Sequence[str]) -> float:
    """Return the height in inches of one row per label."""
    return len(row_labels) * (
        0.26 + 0.16 * max(_escape_label(label).count("\n") + 1 for label in row_labels)
    )


def _label_rows(axes: Axes, labels: Iterable[str]) -> None:
    labels = list(labels)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _draw_estimate(axes: Axes, row: int, estimate: IntervalEstimate, colour: ColorType) -> None:
    value, lower_bound, upper_bound = estimate
    if lower_bound is not None and upper_bound is not None:
        axes.barh(row, upper_bound - lower_bound, 0.55, lower_bound, color=colour, alpha=0.3)
    axes.vlines(value, row - 0.28, row + 0.28, color="black")
    axes.use_sticky_edges = False


def _set_task_title(axes: Axes, task: Task) -> None:
    axes.set_title(_escape_label(task.label, 70), loc="left", fontsize=10, fontweight="bold")


def _style_axes(axes: Axes, x_label: str) -> None:
    axes.set_xlabel(x_label)
    axes.set_axisbelow(True)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _escape_label(text: str, width: int = 44) -> str:
    """Wrap `text` at `width` columns and escape `$`, which matplotlib parses as mathtext."""
    return textwrap.fill(text, width, max_lines=4, placeholder=" ...").replace("$", r"\$")
