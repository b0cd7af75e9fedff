"""Regenerate the tables and figures of docs/results.md. Takes an hour on an idle machine.

    python benchmarks/results.py [PART ...] [--out DIR] [--seeds SEED ...]

Runs use one core each, two at a time. Runs that have already finished in DIR are reused.
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from launching import get_unity_opponent_overrides, train_run

from marlkit.report import figures, tables
from marlkit.report.runs import load_runs
from marlkit.report.variants import Variant

RESULTS_PAGE = Path(__file__).parents[1] / "docs" / "results.md"
COMMON_OVERRIDES = "threads=1", "tracker=none", "clip=false"

THESIS_RESULTS = {  # (gamma, batch_steps): the result reported in the thesis
    (0.99, 1024): "reward near 0.2, episodes near 100 steps",
    (0.95, 1024): "near the same, but noisy",
    (0.99, 2048): "not run",
    (0.95, 2048): "fails: episodes near 600 steps",
}
RANKED_LEARNERS = {
    "IAC-V": "iac_v",
    "IAC-Q": "iac_q",
    "COMA": "coma",
    "textbook COMA": "coma_textbook",
    "central-V": "central_v",
    "central-QV": "central_qv",
    "MAPPO": "mappo",
    "QMIX": "qmix",
    "IQL": "iql",
}


def train_variants(
    output_directory: Path, overrides_by_label: dict[str, list[str]], seeds: list[int]
) -> list[Variant]:
    def get_run_directory(label: str, seed: int) -> Path:
        return output_directory / re.sub(r"\W+", "_", f"{label} {seed}")

    def train_job(job: tuple[str, int]) -> None:
        label, seed = job
        train_run(
            get_run_directory(*job), *overrides_by_label[label], *COMMON_OVERRIDES, f"seed={seed}"
        )

    # Order by seed, so that a period of high system load does not bias one variant.
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                train_job,
                [(label, seed) for seed in seeds for label in overrides_by_label],
            )
        )
    return [
        Variant(label, {}, load_runs(get_run_directory(label, seed) for seed in seeds))
        for label in overrides_by_label
    ]


def format_table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_means(variant: Variant, *metric_names: str) -> list[str]:
    return [
        f"{np.mean(variant.scores(metric_name)):.{0 if metric_name == 'length' else 2}f}"
        for metric_name in metric_names
    ]


def save_curves(
    file_stem: str, standings: list[tables.Standing], metric: str, *x_axes: str
) -> None:
    figure = figures.curves_figure(standings, metric, x_axes)
    figure.savefig(RESULTS_PAGE.parent / "images" / f"{file_stem}.png", dpi=90)


def benchmark_thesis(output_directory: Path, seeds: list[int]) -> str:
    overrides_by_label = {
        f"gamma {gamma}, batch {batch_steps}": [
            *("experiment=thesis", "steps=600_000", "learner.decay_steps=4e6"),
            *(f"learner.gamma={gamma}", f"learner.batch_steps={batch_steps}"),
        ]
        for gamma, batch_steps in THESIS_RESULTS
    }
    variants = train_variants(output_directory, overrides_by_label, seeds)
    save_curves("thesis_return", tables.rank(variants), "return", "step")
    save_curves("thesis_length", tables.rank(variants), "length", "step")
    metric_names = "return", "return/striker", "length", "win", "loss"
    rows = [
        [variant.label, *format_means(variant, *metric_names), thesis_result]
        for variant, thesis_result in zip(variants, THESIS_RESULTS.values(), strict=True)
    ]
    headings = ["Run", "Return", "Strikers'", "Length", "Win", "Loss", "The thesis reports"]
    return format_table(headings, rows)


def benchmark_ranking(output_directory: Path, seeds: list[int]) -> str:
    match_overrides = [*get_unity_opponent_overrides("2019"), "steps=2e6", "evaluate_every=1e9"]
    overrides_by_label = {
        label: [f"learner={name}", *match_overrides] for label, name in RANKED_LEARNERS.items()
    }
    standings = tables.rank(train_variants(output_directory, overrides_by_label, seeds))
    save_curves("ranking", standings, "return", "step", "seconds")
    rows = [
        [
            *(standing.variant.label, f"{standing.score:.3f}"),
            ", ".join(f"{score:.2f}" for score in standing.scores),
            *format_means(standing.variant, "win", "loss"),
        ]
        for standing in standings
    ]
    return format_table(["Learner", "Return", "By seed", "Win", "Loss"], rows)


def main() -> None:
    benchmarks_by_part = {
        "thesis": benchmark_thesis,
        "ranking": benchmark_ranking,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(benchmarks_by_part)}; all by default"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/results"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    arguments = parser.parse_args()
    for part_name in arguments.parts or benchmarks_by_part:
        table_text = benchmarks_by_part[part_name](arguments.out / part_name, arguments.seeds)
        page_prefix, marker, page_suffix = RESULTS_PAGE.read_text("utf-8").partition(
            f"<!-- {part_name} -->\n"
        )
        RESULTS_PAGE.write_text(
            page_prefix + marker + table_text + page_suffix[page_suffix.index("\n<!-- end -->") :],
            "utf-8",
        )


if __name__ == "__main__":
    main()
