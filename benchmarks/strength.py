"""Scores at soccer after a number of steps, with default settings. It takes about two hours.

    python benchmarks/strength.py [TRIAL ...] [--out DIR] [--seeds SEED ...] [--threads N]

Runs that have already finished in DIR are reused.
"""

import argparse
from pathlib import Path

from launching import evaluate_policy, format_with_interval, get_unity_opponent_overrides, train_run

# These omit outputs and evaluations, and do not change training.
QUIET_OVERRIDES = "tracker=none", "clip=false", "evaluate_every=1e9", "episodes=8"


def get_trials() -> dict[str, tuple[list[str], list[str]]]:
    """Return each trial's training overrides and evaluation overrides."""
    unity_2019 = get_unity_opponent_overrides("2019")
    unity_twos = get_unity_opponent_overrides("today/SoccerTwos.onnx")
    self_play = ["env=soccer_twos", "opponent=self_play"]
    return {
        "coma_2M": ([*unity_2019, "steps=2e6"], []),
        "coma_2M_rays": ([*unity_2019, "steps=2e6", "env.state=observations"], []),
        "coma_10M": ([*unity_2019, "steps=10e6"], []),
        "textbook_4M": ([*unity_2019, "steps=4e6", "learner=coma_textbook"], []),
        "iql_8M": ([*unity_2019, "steps=8e6", "learner=iql"], []),
        "twos_6M_rays": ([*self_play, "steps=6e6", "env.state=observations"], unity_twos),
        "twos_15M": ([*self_play, "steps=15e6"], unity_twos),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "trials", nargs="*", help=f"any of {', '.join(get_trials())}; all by default"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/strength"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    print("| Trial | Seed | Steps | Steps/s | Win | Draw | Loss | Goal fraction | Return |")
    print("|---" * 9 + "|")
    for name in arguments.trials or get_trials():
        training_overrides, evaluation_overrides = get_trials()[name]
        for seed in arguments.seeds:
            run_directory = arguments.out / f"{name}_{seed}"
            settings = f"seed={seed}", f"threads={arguments.threads}"
            summary = train_run(run_directory, *training_overrides, *settings, *QUIET_OVERRIDES)
            result = evaluate_policy(run_directory, *evaluation_overrides, "episodes=2000")
            cells = [
                *(
                    name,
                    seed,
                    f"{summary['steps'] / 1e6:.1f}M",
                    f"{summary['steps_per_second']:,.0f}",
                ),
                *(
                    format_with_interval(result, "win"),
                    f"{result['draw']:.3f}",
                    f"{result['loss']:.3f}",
                ),
                f"{result['win'] / (result['win'] + result['loss']):.3f}",
                format_with_interval(result, "return"),
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
