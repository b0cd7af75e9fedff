"""Co-trained strikers and goalie, compared with Unity's Striker.onnx and Goalie.onnx.

    python benchmarks/co_training.py [OVERRIDE ...] [--out DIR] [--seeds SEED ...] [--episodes N]

Unity's policies are used only here, after training, which evaluates against the scripted teams.
Runs that have already finished in DIR are reused, so use another DIR for other overrides.
"""

import argparse
from pathlib import Path

from launching import (
    evaluate_policy,
    format_with_interval,
    get_unity_opponent_overrides,
    get_unity_policy_path,
    train_run,
)

ENV = "env=strikers_vs_goalie"


def compare_lengths(result: dict, reference: dict) -> str:
    """Return how the episode length compares with the reference's, by their 95% intervals."""
    (low, high), (reference_low, reference_high) = (
        evaluation["intervals"]["length"] for evaluation in (result, reference)
    )
    return "shorter" if high < reference_low else "longer" if low > reference_high else "overlaps"


def print_row(match_name: str, result: dict, comparison: str = "", steps: str = "") -> None:
    intervals = [format_with_interval(result, name) for name in ("length", "win")]
    print("|", " | ".join([match_name, steps, *intervals, comparison]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for training, such as minutes=10")
    parser.add_argument("--out", type=Path, default=Path("runs/co_training"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=2000, help="for each match")
    arguments = parser.parse_intermixed_args()

    settings = ENV, f"episodes={arguments.episodes}"
    unity_strikers = get_unity_policy_path("today/Striker.onnx")
    against_unity_goalie = get_unity_opponent_overrides("today/Goalie.onnx")
    print("An episode ends with a goal, or at the time limit.\n")
    print("| Strikers v goalie | Training steps | Episode length | Goals | Against Unity's pair |")
    print("|---" * 5 + "|")
    reference = evaluate_policy(unity_strikers, *settings, *against_unity_goalie)
    print_row("Striker.onnx v Goalie.onnx", reference)
    for seed in arguments.seeds:
        run = arguments.out / f"seed_{seed}"
        summary = train_run(run, ENV, "opponent=co_train", *arguments.overrides, f"seed={seed}")
        against_trained_goalie = "opponent=frozen", f"opponent.policy={run}"
        matches = {
            f"seed {seed} v Goalie.onnx": (run, against_unity_goalie),
            f"Striker.onnx v seed {seed}": (unity_strikers, against_trained_goalie),
        }
        for match_name, (strikers, goalie_overrides) in matches.items():
            result = evaluate_policy(strikers, *settings, *goalie_overrides)
            steps = f"{summary['steps'] / 1e6:.1f}M"
            print_row(match_name, result, compare_lengths(result, reference), steps)


if __name__ == "__main__":
    main()
