import inspect
import json
import subprocess
import sys
from dataclasses import asdict

import pytest
from hydra.utils import get_object
from omegaconf import OmegaConf

from marlkit.commands.configs import compose_config
from marlkit.state import states_equal
from marlkit.storage.metrics_csv import read_metrics
from marlkit.storage.run_directory import read_summary
from marlkit.training.recorder import Recorder
from marlkit.training.settings import RunSettings
from runs import MATRIX, SOCCER, get_stub_env_overrides, read_trainer_state, read_wandb_runs


def test_a_run_writes_its_directory_and_its_wandb_run(marlkit, tmp_path, monkeypatch, write_curves):
    monkeypatch.setattr(Recorder, "write_curves", write_curves)
    output = marlkit("learner=coma", *SOCCER, "tracker=wandb", "steps=1e3", "log_every=250")
    assert "embedded simulator" in output and "the lambda-return minus" in output
    assert "steps/s" in output and "W&B, offline" in output
    assert "Team 0 (learner): 2 x striker" in output and "Team 1 (opponent): 2 x striker" in output

    (run,) = (tmp_path / "runs").iterdir()
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert OmegaConf.load(run / "config.yaml").steps == 1000
    summary = read_summary(run)
    assert summary["status"] == "finished" and 1000 <= summary["steps"] < 1128
    assert summary["evaluation"]["episodes"] == 2 and "torch" in summary["versions"]
    rows = read_metrics(run / "metrics.csv")
    expected_columns = {
        "return",
        "length",
        "learning_rate",
        "win",
        "return/striker",
        "return/goalie",
    }
    expected_columns |= {
        "entropy",
        "advantage_variance",
        "actor_grad_norm",
        "critic_grad_norm",
        "eval/win",
    }
    assert expected_columns <= rows[-1].keys()

    ((_, logged_rows, exit_codes),) = read_wandb_runs(run)
    assert exit_codes == [0]
    entropies = {row["step"]: row["entropy"] for row in logged_rows if "entropy" in row}
    assert entropies == pytest.approx({row["step"]: row["entropy"] for row in rows})


@pytest.mark.parametrize(
    ("learner_name", "replay_overrides"),
    [
        ("coma", []),
        ("mappo", []),
        ("iql", ["learner.warmup_steps=0", "learner.batch_steps=64"]),
        ("iql", ["learner.warmup_steps=0", "learner.batch_steps=4096", "learner.replay_ratio=20"]),
    ],
)
def test_only_the_seed_determines_the_weights(marlkit, tmp_path, learner_name, replay_overrides):
    def train_and_read_state(run_name, *extra_overrides):
        overrides = [
            f"learner={learner_name}",
            *SOCCER,
            "opponent=random",
            "steps=384",
            *replay_overrides,
            *extra_overrides,
        ]
        marlkit(*overrides, f"hydra.run.dir={run_name}")
        return read_trainer_state(tmp_path / run_name)["learner"]

    expected_state = train_and_read_state("first", "seed=7")
    frequent_report_overrides = [
        "evaluate_every=200",
        "log_every=1",
        "checkpoint_seconds=1e-6",
        "threads=2",
    ]
    assert states_equal(
        expected_state,
        train_and_read_state("frequent_reports", "seed=7", *frequent_report_overrides),
    )
    assert not states_equal(expected_state, train_and_read_state("other", "seed=8"))


def test_episode_metrics_are_raw_and_absent_until_an_episode_ends(marlkit, tmp_path):
    env_overrides = [*get_stub_env_overrides("FixedHorizonEnv"), "+env.horizon=20"]
    marlkit(*MATRIX, *env_overrides, "steps=400", "log_every=1", "hydra.run.dir=run")
    rows = read_metrics(tmp_path / "run/metrics.csv")
    assert [row.get("return") for row in rows] == [None, None, 20, None, None, 20, None]


def test_minutes_replaces_the_default_steps_and_training_stops_at_the_first_exhausted_budget(
    marlkit, tmp_path
):
    marlkit(*MATRIX, "default_steps=1", "hydra.run.dir=default")
    marlkit(*MATRIX, "default_steps=1", "minutes=0.02", "hydra.run.dir=timed")
    marlkit(*MATRIX, "steps=1_00", "minutes=60", "hydra.run.dir=both")
    assert read_summary(tmp_path / "default")["steps"] == 64
    assert read_summary(tmp_path / "timed")["seconds"] >= 1.2
    assert read_summary(tmp_path / "both")["steps"] == 128


@pytest.mark.parametrize(
    "override",
    [
        *(
            f"learner={choice_name}"
            for choice_name in ("coma_textbook", "ippo", "mappo", "vdn", "qmix")
        ),
        *(f"critic={choice_name}" for choice_name in ("central_v", "central_qv", "iac_v", "iac_q")),
        "network=gru",
        "network=mlp",
        "network.shared=false",
        "team=1",
        "experiment=thesis",
    ],
)
def test_every_choice_trains_on_soccer(marlkit, tmp_path, override):
    has_replay = override in ("learner=vdn", "learner=qmix")
    replay_overrides = ["learner.warmup_steps=0", "learner.batch_steps=256"] if has_replay else []
    steps = 1600 if override == "experiment=thesis" else 384  # it waits for complete episodes
    marlkit(override, *SOCCER, *replay_overrides, f"steps={steps}", "hydra.run.dir=run")
    last_row = read_metrics(tmp_path / "run/metrics.csv")[-1]
    assert last_row.get("actor_grad_norm", last_row.get("q_grad_norm")) > 0


def test_evaluate_takes_the_runs_env_and_opponent_unless_overridden(marlkit):
    marlkit(*SOCCER, "opponent=random", "steps=1", "hydra.run.dir=run")
    evaluation = json.loads(marlkit("evaluate", "run", "episodes=5", "--json"))
    assert evaluation["episodes"] == 5 and evaluation["length"] <= 20
    assert evaluation["win"] + evaluation["draw"] + evaluation["loss"] == pytest.approx(1)
    assert (
        evaluation["intervals"]["win"][0] <= evaluation["win"] < evaluation["intervals"]["win"][1]
    )
    assert "against random" in marlkit("evaluate", "run/checkpoints/best.pt", "episodes=2")
    opponent_overrides = ["opponent=frozen", "opponent.policy=run", "episodes=2"]
    assert "against run" in marlkit("evaluate", "run", *opponent_overrides)


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("learner=comma", "no learner 'comma'. Choose from: "),
        ("learner.gama=0.9", "no setting 'learner.gama'"),
        ("+learner.gama=0.9", "gama"),
        ("+stepz=5", "no setting 'stepz'"),
        ("learner.gamma=1.5", "gamma=1.5"),
        ("learner.learning_rate=fast", "learning_rate='fast'"),
        ("critic.width=0", "width=0"),
        ("steps=-1", "steps=-1"),
        ("steps=1.5", "steps=1.5"),
        ("minutes=nan", "minutes=nan"),
        ("num_envs=0", "num_envs=0"),
        ("num_envs=1e9", "num_envs=1,000,000,000 needs"),
        ("chunk_length=1e9", "chunk_length=1,000,000,000 needs"),
        ("team=2", "team=2"),
        ("device=tpu", "device='tpu'"),
        ("seed=1,2", "--multirun"),
        ("exploration=epsilon_greedy", "EpsilonGreedy is for Q-learners"),
        ("learner=iql critic=central_v", "takes no 'critic'"),
        ("learner=qmix learner.rewards=own", "rewards=team"),
        ("learner=qmix learner.mixer.width=0", "width=0"),
        ("learner=iql learner.replay_megabytes=1e9", "replay_megabytes"),
        ("opponent=frozen", "opponent.policy=PATH"),
        ("opponent=frozen opponent.policy=nowhere", "no policy at nowhere"),
        ("env=matrix opponent=random", "one team"),
        ("env=strikers_vs_goalie opponent=self_play", "symmetric teams"),
        ("evalute run", "Did you mean 'evaluate'?"),
        ("evaluate nowhere", "no policy at nowhere"),
        ("evaluate random episodez=3", "no setting 'episodez'"),
        ("resume nowhere", "nowhere is not a run"),
    ],
)
def test_invalid_input_is_reported_before_any_file_is_written(
    run_failing_command, tmp_path, command_line, expected_message
):
    message = run_failing_command(*command_line.split())
    assert expected_message in message and len(message) < 400
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize(
    "path",
    [
        r"C:\Program Files (x86)\S\S.exe",
        r"\\srv\share\a b",
        "Сборки/игра",
        "it's,here/x",
        "D:\\x\\",
    ],
)
def test_paths_are_parsed_verbatim(path):
    assert compose_config([f"env.build={path}"]).env.build == path


@pytest.mark.parametrize("preamble", ["", "---\n", "# Mine, for the café\n\n"])
def test_yaml_with_a_bom_and_crlf_is_parsed_and_unknown_keys_are_rejected(
    marlkit, run_failing_command, tmp_path, preamble
):
    experiment_directory = tmp_path / "user_conf/experiment"
    experiment_directory.mkdir(parents=True)
    yaml_text = preamble + "# @package _global_\nsteps: 1e2\nlearner:\n  gamma: 0.5 # é\n"
    (experiment_directory / "windows.yaml").write_text(
        yaml_text, encoding="utf-8-sig", newline="\r\n"
    )
    (experiment_directory / "typo.yaml").write_text(
        yaml_text.replace("gamma", "gama"), encoding="utf-8"
    )
    marlkit("--config-dir", "user_conf", "experiment=windows", *MATRIX, "hydra.run.dir=run")
    config = OmegaConf.load(tmp_path / "run/config.yaml")
    assert (config.steps, config.learner.gamma) == (100, 0.5)
    assert "gama" in run_failing_command("--config-dir", "user_conf", "experiment=typo", *MATRIX)


def get_defaults(target):
    """Return the default arguments of a function, or of a class and its base classes."""
    functions = [base.__init__ for base in target.__mro__] if inspect.isclass(target) else [target]
    signatures = map(inspect.signature, reversed(functions))
    return {
        parameter_name: parameter.default
        for signature in signatures
        for parameter_name, parameter in signature.parameters.items()
    }


@pytest.mark.parametrize(
    ("group", "setting_name"),
    [
        ("network", "normalise_observations"),
        ("learner", "normalise_values"),
        ("critic", "normalise_inputs"),
    ],
)
def test_normalisation_is_on_in_the_config_and_in_python(group, setting_name):
    config = compose_config(["critic=counterfactual"])[group]
    assert config[setting_name] and get_defaults(get_object(config._target_))[setting_name]


@pytest.mark.parametrize(
    ("group", "setting_name"), [("learner", "min_advantage_std"), ("opponent", "zero_sum_rewards")]
)
def test_a_setting_that_stored_runs_lack_is_off_unless_the_config_enables_it(group, setting_name):
    config = compose_config(["opponent=self_play"])[group]
    assert config[setting_name] and not get_defaults(get_object(config._target_))[setting_name]


def test_the_python_run_settings_equal_the_config_defaults():
    config = OmegaConf.to_container(compose_config([]))
    assert asdict(RunSettings()).items() <= config.items()


def test_help_and_plugins_import_no_slow_library(tmp_path):
    script_source = (
        "import sys; from marlkit.commands.main import dispatch_command;"
        "dispatch_command(['--help']); dispatch_command(['plugins']);"
        "assert not {'torch', 'numba', 'wandb', 'matplotlib', 'mlagents_envs'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script_source], cwd=tmp_path, text=True)
    assert "export" in output and "marlkit_coma" in output
