"""Train briefly on every parallel env of PettingZoo and mpe2, and on every VMAS scenario.

    python benchmarks/env_coverage.py [--steps 256] [pattern ...]

An env with competing agents is trained again with the `env.teams` that its error suggests. The
exit code is 1 if any env neither trains nor raises an expected error.
"""

import argparse
import io
import json
import re
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import mpe2  # noqa: F401 (registers its envs)
import pettingzoo
import vmas

from marlkit import MarlkitError
from marlkit.commands.main import dispatch_command

COMMON_OVERRIDES = ["learner=mappo", "chunk_length=16", "network.width=8", "episodes=1"]
COMMON_OVERRIDES += ["env.max_steps=12", "tracker=none", "clip=false", "threads=1"]
# The outcome for each expected error message.
OUTCOMES_BY_ERROR_PATTERN = {
    r"No module named .* Install": "refused: missing dependency",
    r"needs about .* GB": "refused: memory",
}


def list_envs() -> list[tuple[str, str]]:
    """Return (adapter, env id) pairs."""
    scenarios = vmas.scenarios + vmas.debug_scenarios + vmas.mpe_scenarios
    pettingzoo_envs = [("pettingzoo", env_id) for env_id in sorted(pettingzoo.parallel_registry)]
    return pettingzoo_envs + [("vmas", scenario) for scenario in scenarios]


def train_env(overrides: list[str], step_count: int) -> None:
    captured_output = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as run_directory,
        redirect_stdout(captured_output),
        redirect_stderr(captured_output),
    ):
        dispatch_command(
            [*overrides, *COMMON_OVERRIDES, f"steps={step_count}", f"hydra.run.dir={run_directory}"]
        )
        summary = json.loads(Path(run_directory, "summary.json").read_text())
    if summary["status"] != "finished" or summary["steps"] < step_count:
        raise RuntimeError(f"status={summary['status']} at step {summary['steps']}")


def check_coverage(overrides: list[str], step_count: int) -> tuple[str, str]:
    """Return the outcome, and the error message or `env.teams` setting associated with it."""
    try:
        train_env(overrides, step_count)
    except (MarlkitError, SystemExit) as error:
        message = str(error).removeprefix("Error: ")
        if match := re.search(r"env\.teams='(.+?)'", message):
            teams_override = f"env.teams={match[1]}"
            outcome, detail = check_coverage([*overrides, teams_override], step_count)
            return (
                ("trains as two teams", teams_override)
                if outcome == "trains"
                else (outcome, detail)
            )
        matching_outcomes = (
            outcome
            for pattern, outcome in OUTCOMES_BY_ERROR_PATTERN.items()
            if re.search(pattern, message)
        )
        return next(matching_outcomes, "FAILED"), message
    except Exception as error:
        return "FAILED", f"{type(error).__name__}: {error}"
    return "trains", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=256, help="training steps for each env")
    parser.add_argument("patterns", nargs="*", help="regular expressions that select env ids")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    outcome_counts: Counter[str] = Counter()
    print("| Adapter | Env | Outcome | Detail |\n|---|---|---|---|")
    for adapter, env_id in list_envs():
        if re.search("|".join(arguments.patterns), env_id):
            overrides = [f"env={adapter}", f"env.id={env_id}"]
            outcome, detail = check_coverage(overrides, arguments.steps)
            outcome_counts[outcome] += 1
            print(f"| {adapter} | {env_id} | {outcome} | {' '.join(detail.split())} |", flush=True)
    print(*(f"\n{outcome}: {count}" for outcome, count in outcome_counts.most_common()), sep="")
    sys.exit(1 if outcome_counts["FAILED"] else 0)


if __name__ == "__main__":
    main()
