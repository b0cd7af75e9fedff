"""Train 3v3 soccer through the Unity bridge, and evaluate the checkpoint and its ONNX export.

    python benchmarks/socket_soccer.py [OVERRIDE ...] [--out DIR] [--seeds SEED ...]

`env=unity` trains with default settings against a random team, in eight fields of the tests' mock
player. Both evaluations run in the simulator. Runs that have already finished in DIR are reused.
"""

import argparse
import resource
import subprocess
import sys
from pathlib import Path

from launching import build_command, evaluate_policy, train_run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/plugins"))
from unity.mock_player import make_build


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_goal_fraction(policy_path: Path, episode_count: int) -> str:
    result = evaluate_policy(
        policy_path, "env=unity_soccer", "opponent=random", f"episodes={episode_count}"
    )
    win_count, loss_count = (round(result[name] * episode_count) for name in ("win", "loss"))
    return f"{win_count / max(win_count + loss_count, 1):.3f} ({win_count}:{loss_count})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for training, such as steps=2e5")
    parser.add_argument("--out", type=Path, default=Path("runs/socket_soccer"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=2000)
    arguments = parser.parse_intermixed_args()
    build_path = make_build(
        arguments.out.absolute() / "build" / "Soccer.x86_64",
        "soccer_scene.simulate_soccer",
        {"game": "unity_soccer", "fields": 8},
    )
    overrides = ["env=unity", f"env.build='{build_path}'", "opponent=random", "steps=1e6"]

    print("| Seed | Steps | Seconds | CPU seconds | Goal fraction | Goal fraction, ONNX |")
    print("|---" * 6 + "|")
    for seed in arguments.seeds:
        run_directory = arguments.out / f"seed_{seed}"
        start_cpu_seconds = get_children_cpu_seconds()
        summary = train_run(run_directory, *overrides, *arguments.overrides, f"seed={seed}")
        cpu_seconds = get_children_cpu_seconds() - start_cpu_seconds
        export_directory = run_directory / "onnx"
        export_command = build_command("export", run_directory, "--out", export_directory)
        subprocess.run(export_command, check=True, stdout=subprocess.DEVNULL)
        cells = [seed, f"{summary['steps']:,}", f"{summary['seconds']:.0f}", f"{cpu_seconds:.0f}"]
        cells += [
            measure_goal_fraction(policy_path, arguments.episodes)
            for policy_path in (run_directory, export_directory)
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
