import pytest
from omegaconf import OmegaConf

from marlkit import ImageSensor
from marlkit.commands.configs import compose_config
from marlkit.commands.matches import load_match_config
from marlkit.training.runner import _get_default_chunk_length
from runs import MINIMAL_RUN
from sensor_envs import SensorCueEnv

FIT_NUM_ENVS_OVERRIDE = "num_envs=${fit_num_envs:2048}"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], 2048),
        (["steps=1e9"], 2048),
        (["steps=30000"], 16),
        (["steps=51199"], 16),
        (["steps=51200"], 32),
        (["steps=51200", "chunk_length=4"], 128),
        (["steps=1"], 4),
    ],
)
def test_num_envs_allows_100_chunks_within_the_step_budget(overrides, expected):
    assert compose_config([FIT_NUM_ENVS_OVERRIDE, *overrides]).num_envs == expected


def test_every_torchrun_process_gets_an_env(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "6")
    assert compose_config([FIT_NUM_ENVS_OVERRIDE, "steps=1"]).num_envs == 6


def test_steps_does_not_reduce_the_batch_size_of_evaluation():
    config = load_match_config("random", ["learner=mappo", "steps=10"])
    assert config.num_envs == compose_config(["learner=mappo"]).num_envs > 4


def test_a_resumed_run_keeps_its_batch_size(marlkit, tmp_path):
    marlkit(
        "env=matrix",
        FIT_NUM_ENVS_OVERRIDE,
        *MINIMAL_RUN,
        "steps=200",
        "chunk_length=1",
        "learner.minibatches=1",
        "network=mlp",
        "hydra.run.dir=run",
    )
    marlkit("resume", "run", "steps=800")
    stored_config = OmegaConf.to_container(OmegaConf.load(tmp_path / "run/config.yaml"))
    assert (stored_config["steps"], stored_config["num_envs"]) == (800, 4)


def test_images_reduce_the_default_num_envs_and_not_an_explicit_one(marlkit, tmp_path, monkeypatch):
    step_bytes = 2 * 3 * 9 * 8 * 4  # two agents with a float32 board each
    monkeypatch.setattr("marlkit.training.batch_limits._MAX_BATCH_BYTES", 3 * 17 * step_bytes)
    argv = [
        *("-m", "hydra.sweep.dir=sweep", "learner=poca", "steps=20", "env=matrix", *MINIMAL_RUN),
        *("env._target_=sensor_envs.SensorCueEnv", "~env.game", "~env.penalty", "~env.max_steps"),
    ]
    marlkit(*argv)
    assert "has already finished" in marlkit(*argv)
    marlkit(*argv, "num_envs=4", "hydra.sweep.dir=sweep_explicit")
    config_paths = sorted(tmp_path.glob("sweep*/*/config.yaml"))
    assert [OmegaConf.load(path).num_envs for path in config_paths] == [3, 4]


def test_images_shorten_the_default_rollout_of_a_slow_env():
    env = SensorCueEnv(8, [ImageSensor(12, 84, 84)], agents=1)
    env.slow = True
    assert _get_default_chunk_length(env, None) == 128e6 // (8 * 12 * 84 * 84 * 4)
