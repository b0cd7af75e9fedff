import json

import pytest
import yaml

LEARNER_CONFIGS = {
    "coma": {"_target_": "a.Coma", "gamma": 0.99, "clip": 0.3},
    "iql": {"_target_": "a.QLearner", "gamma": 0.99, "replay": 200},
    "qmix": {"_target_": "a.QLearner", "gamma": 0.99, "mixer": {"_target_": "a.Qmix"}},
}


@pytest.fixture
def make_run(tmp_path):
    """A function that writes a run whose curve increases linearly, from 0 to `score`."""

    def write_run(
        score,
        seed=0,
        learner="coma",
        critic="q",
        status="finished",
        has_choices=True,
        env=None,
        opponent=None,
        **overrides,
    ):
        run_directory = tmp_path / "sweep" / f"{len(list(tmp_path.glob('sweep/*'))):02}"
        run_directory.mkdir(parents=True)
        config = {
            "seed": seed,
            "threads": seed + 1,
            "learner": LEARNER_CONFIGS[learner] | overrides,
        }
        choices = {"learner": learner, "tracker": f"tracker{seed}"}
        if learner == "coma":
            config["critic"], choices["critic"] = {"_target_": f"a.{critic.upper()}"}, critic
        if env:
            config["env"], choices["env"] = {"_target_": "a.Env"} | env, "grid"
        summary = {
            "status": status,
            "opponent": opponent,
            "choices": choices if has_choices else None,
        }
        if status == "finished":
            summary["evaluation"] = {"return": score, "win": 1 - score}
        if status == "failed":
            summary["error"] = "<b>the disk</b> is full"
        (run_directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        (run_directory / "summary.json").write_text(json.dumps(summary))
        metrics_text = f"step,seconds,return,entropy\n100,1,0,2\n200,{2 + seed},{score},1.5\n"
        (run_directory / "metrics.csv").write_text(metrics_text)
        return run_directory

    return write_run
