"""Export to the JSON format of marl-eval: environment, task, algorithm, run, step, metric."""

import json
import math
from collections.abc import Sequence
from typing import Any

from marlkit.metrics import Row
from marlkit.report.labels import group_by
from marlkit.report.runs import RunRecord
from marlkit.report.variants import Variant

_EVALUATION_PREFIX = "eval/"


def format_marl_eval(variants: Sequence[Variant]) -> str:
    """Return the JSON for the finished runs, with one environment per `env=` choice."""
    variants_by_env = group_by(
        variants, lambda variant: variant.task.env_name or variant.task.label
    )
    environments = {
        env_name: _export_environment(env_variants)
        for env_name, env_variants in variants_by_env.items()
    }
    non_empty_environments = {env_name: tasks for env_name, tasks in environments.items() if tasks}
    return json.dumps(non_empty_environments, indent=1, allow_nan=False) + "\n"


def _export_environment(variants: Sequence[Variant]) -> dict[str, Any]:
    """marl-eval indexes all runs of an environment by the same run, step and metric keys."""
    histories = [
        [_list_evaluations(run) for run in variant.runs if _has_final_evaluation(run)]
        for variant in variants
    ]
    all_histories = [history for variant_histories in histories for history in variant_histories]
    if not all_histories:
        return {}
    evaluation_count = min(map(len, all_histories))
    rows = [row for history in all_histories for row in history]
    metric_names = [
        metric for metric in rows[0] if metric != "step" and all(metric in row for row in rows)
    ]
    tasks: dict[str, Any] = {}
    for variant, variant_histories in zip(variants, histories, strict=True):
        if variant_histories:
            algorithm = variant.algorithm.replace(",", ";")  # marl-eval rejects commas
            tasks.setdefault(variant.task.label, {})[algorithm] = {
                f"run_{run_number}": _export_run(history, evaluation_count, metric_names)
                for run_number, history in enumerate(variant_histories, start=1)
            }
    return tasks


def _has_final_evaluation(run: RunRecord) -> bool:
    return "return" in run.evaluation and run.get_score("return") is not None


def _list_evaluations(run: RunRecord) -> list[Row]:
    """Return the step and finite means of each periodic evaluation, then of the final one."""
    final_step = run.get_progress("step")
    periodic_evaluations = [
        {"step": row["step"]}
        | {
            metric.removeprefix(_EVALUATION_PREFIX): value
            for metric, value in row.items()
            if metric.startswith(_EVALUATION_PREFIX) and math.isfinite(value)
        }
        for row in run.rows
        if row["step"] < final_step
    ]
    final_evaluation = {
        metric: score
        for metric in run.evaluation
        if metric not in ("episodes", "truncated_episodes")
        and (score := run.get_score(metric)) is not None
    }
    return [
        *(row for row in periodic_evaluations if "return" in row),
        final_evaluation | {"step": final_step},
    ]


def _export_run(
    history: Sequence[Row], evaluation_count: int, metric_names: Sequence[str]
) -> dict[str, Any]:
    """Export `step_count` evenly spaced evaluations of `history`, ending with the final one."""
    exported_steps: dict[str, Any] = {}
    for step_number in range(1, evaluation_count + 1):
        row = history[step_number * len(history) // evaluation_count - 1]
        metric_values = {metric: [row[metric]] for metric in metric_names}
        exported_steps[f"step_{step_number}"] = {"step_count": int(row["step"]), **metric_values}
    return exported_steps | {
        "absolute_metrics": {metric: [history[-1][metric]] for metric in metric_names}
    }
