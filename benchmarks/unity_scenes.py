"""Train, evaluate and export in mock players with the spaces of ML-Agents' 22 example scenes.

    python benchmarks/unity_scenes.py [SCENE ...]

The example scenes train briefly. The cue scenes, one for each type of action and of sensor, train
until they should have learned. Every scene but soccer presents `tests/plugins/unity/cue_task.py`,
whose return is at most 2 for a policy that ignores the cue, and 4 for an optimal one.
"""

import argparse
import io
import json
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from marlkit.commands.main import main as run_marlkit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/plugins"))
from unity.example_scenes import CUE_SCENES, EXAMPLE_SCENES, MATCH3_SCRIPTED_NAMES, SOCCER_GAMES
from unity.mock_player import make_build

SCENE_NAMES = [*EXAMPLE_SCENES, *SOCCER_GAMES, *CUE_SCENES]
EXAMPLE_STEPS, CUE_STEPS = 300, 20_000
MIN_LEARNED_RETURN = 3.4  # above 3, the limit for a policy that learns half of a hybrid action
LEARNERS = {"DungeonEscape": "poca", "PushBlockCollab": "poca", "Basic": "coma", "Sorter": "coma"}


def run_command(*argv: object) -> str:
    """Run a command in this process, to import torch only once. Return its standard output."""
    sys.argv = ["marlkit", *map(str, argv)]
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
        run_marlkit()
    return output.getvalue()


def run_scene(name: str, directory: Path) -> tuple[str, float, float]:
    """Return the learner, and the mean returns of the trained network and of its ONNX export."""
    build_path = make_build(directory / "build", "example_scenes.simulate_example", {"name": name})
    env_overrides = ["env=unity", f"env.build='{build_path}'", "threads=1"]
    if name == "Match3":
        env_overrides.append(f"env.ignored_behaviors=[{','.join(MATCH3_SCRIPTED_NAMES)}]")
    if name in SOCCER_GAMES:
        env_overrides.append("opponent=random")
    learner, steps = LEARNERS.get(name, "mappo"), CUE_STEPS if name in CUE_SCENES else EXAMPLE_STEPS
    run_directory, export_directory = directory / "run", directory / "onnx"
    run_overrides = [f"learner={learner}", f"steps={steps}", f"evaluate_every={2 * steps}"]
    run_command(*env_overrides, *run_overrides, "tracker=none", f"hydra.run.dir={run_directory}")
    run_command("export", run_directory, "--out", export_directory)
    export_evaluation = json.loads(
        run_command("evaluate", export_directory, *env_overrides, "--json")
    )
    evaluation = json.loads((run_directory / "summary.json").read_text())["evaluation"]
    return learner, evaluation["return"], export_evaluation["return"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", choices=SCENE_NAMES, help="all by default")
    scene_names, unlearned_names = parser.parse_args().scenes or SCENE_NAMES, []
    print("| Scene | Learner | Return | Return, ONNX | Seconds |")
    print("|---" * 5 + "|")
    for name in scene_names:
        start_time = time.perf_counter()
        with tempfile.TemporaryDirectory() as directory:
            learner, *returns = run_scene(name, Path(directory))
        seconds = time.perf_counter() - start_time
        print(
            f"| {name} | {learner} | {returns[0]:.2f} | {returns[1]:.2f} | {seconds:.0f} |",
            flush=True,
        )
        if name in CUE_SCENES and min(returns) < MIN_LEARNED_RETURN:
            unlearned_names.append(name)
    if unlearned_names:
        sys.exit(f"The return is below {MIN_LEARNED_RETURN} in: {', '.join(unlearned_names)}")


if __name__ == "__main__":
    main()
