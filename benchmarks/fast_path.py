"""Measure the main job's speed without each CPU fast path. Requires an idle machine.

python benchmarks/fast_path.py [--rounds 20] [overrides ...]
"""

import argparse
import operator
import statistics
import time
from contextlib import ExitStack

from timings import build_warm_run

from marlkit.networks.cpu.switches import FAST_PATHS, disable_fast_paths

MAIN_JOB_OVERRIDES = ["learner=coma", "env=unity_soccer", "opponent=scripted"]
DISABLED_PATHS_BY_VARIANT = {
    "none": (),
    **{fast_path_name: (fast_path_name,) for fast_path_name in FAST_PATHS},
    "all": FAST_PATHS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--rounds", type=int, default=20, help="iterations for each variant")
    arguments = parser.parse_intermixed_args()

    durations_by_variant: dict[str, list[float]] = {
        label: [] for label in DISABLED_PATHS_BY_VARIANT
    }
    with ExitStack() as stack:
        run = build_warm_run(stack, *MAIN_JOB_OVERRIDES, *arguments.overrides)
        for _ in range(arguments.rounds):  # interleaved, so that drift affects all variants equally
            for label, disabled_paths in DISABLED_PATHS_BY_VARIANT.items():
                with disable_fast_paths(*disabled_paths):
                    start_time = time.perf_counter()
                    run.trainer.train_iteration()
                    durations_by_variant[label].append(time.perf_counter() - start_time)

    print("| Disabled | Median seconds per iteration | Gain from enabling |\n|---|---|---|")
    for label, durations in durations_by_variant.items():
        duration_ratios = map(
            operator.truediv, durations, durations_by_variant["none"], strict=True
        )
        relative_speedup = statistics.median(duration_ratios) - 1
        print(f"| {label} | {statistics.median(durations):.3f} | {relative_speedup:+.1%} |")


if __name__ == "__main__":
    main()
