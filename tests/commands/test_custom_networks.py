"""Custom encoders and Network subclasses on the command line: seeding, `init=` and trust."""

import shutil
import sys

import pytest

from marlkit.commands.building import build_network
from marlkit.commands.configs import compose_config
from marlkit.state import states_equal
from marlkit_envs.matrix import MatrixGame
from runs import MATRIX

USER_NETWORKS_SOURCE = """
from torch import nn
from marlkit import Network

class Encoder(nn.Linear):
    def __init__(self, obs_size, label=""):
        super().__init__(obs_size, 4)

class OtherEncoder(Encoder):
    pass

class Subclass(Network):
    def __init__(self, team, **settings):
        super().__init__(team, **settings)
        self.extra = nn.Linear(2, 2)
"""
ENCODER_OVERRIDE = "network.encoder={_target_: user_networks.Encoder}"
SUBCLASS_OVERRIDE = "network._target_=user_networks.Subclass"


@pytest.fixture(autouse=True)
def user_networks(tmp_path, monkeypatch):
    (tmp_path / "user_networks.py").write_text(USER_NETWORKS_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("user_networks", None)


def build_weights(*overrides, seed=0, init=None):
    config = compose_config([*MATRIX, *overrides])
    return build_network(config, MatrixGame(1), seed, init, "cpu").state_dict()


@pytest.mark.parametrize(
    ("override", "parameter_name"),
    [(ENCODER_OVERRIDE, "towers.0.obs_encoder.module.weight"), (SUBCLASS_OVERRIDE, "extra.weight")],
)
def test_the_seed_determines_custom_layers(override, parameter_name):
    weights, same_seed_weights, other_seed_weights = (
        build_weights(override, seed=seed)[parameter_name] for seed in (0, 0, 1)
    )
    assert states_equal(weights, same_seed_weights) and not states_equal(
        weights, other_seed_weights
    )


def test_init_loads_the_same_custom_network_or_names_the_difference(marlkit, run_failing_command):
    marlkit(*MATRIX, ENCODER_OVERRIDE, "steps=128", "hydra.run.dir=run")
    loaded_weights = [build_weights(ENCODER_OVERRIDE, seed=seed, init="run") for seed in (1, 2)]
    assert states_equal(*loaded_weights)
    for overrides, expected in [
        ([], "network.encoder=user_networks.Encoder, but the config has None"),
        (
            [ENCODER_OVERRIDE.replace("Encoder", "OtherEncoder")],
            "config has user_networks.OtherEncoder",
        ),
        ([ENCODER_OVERRIDE, SUBCLASS_OVERRIDE], "config has user_networks.Subclass"),
        ([ENCODER_OVERRIDE, "network.layers=[elu]"], "network.layers=['relu']"),
    ]:
        assert expected in run_failing_command(*MATRIX, *overrides, "init=run", "steps=128")


def test_another_users_custom_network_needs_trust(
    marlkit, run_failing_command, switch_user, tmp_path
):
    marlkit(*MATRIX, ENCODER_OVERRIDE, "steps=128", "hydra.run.dir=run")
    shutil.copy(tmp_path / "run/checkpoints/best.pt", "standalone.pt")
    assert "return" in marlkit("evaluate", "standalone.pt", "env=matrix", "episodes=2")
    switch_user()
    del sys.modules["user_networks"]
    for argv in (
        ["resume", "run", "steps=256"],
        ["evaluate", "run"],
        ["evaluate", "standalone.pt", "env=matrix"],
        ["export", "standalone.pt", "--out", "models"],
        [*MATRIX, ENCODER_OVERRIDE, "init=standalone.pt", "steps=128"],
    ):
        message = run_failing_command(*argv)
        assert "user_networks.Encoder" in message and "--trust" in message
        assert "user_networks" not in sys.modules
    assert "Final evaluation" in marlkit(
        *MATRIX, ENCODER_OVERRIDE, "init=standalone.pt", "steps=128", "--trust"
    )


def test_an_encoders_string_setting_cannot_come_from_an_environment_variable(
    run_failing_command, monkeypatch
):
    monkeypatch.setenv("TOKEN", "s3cr3t-t0ken")
    encoder_override = ENCODER_OVERRIDE.replace("}", ", label: ${oc.env:TOKEN}}")
    message = run_failing_command(*MATRIX, encoder_override, "steps=128")
    assert "network.encoder.label=${oc.env:TOKEN} would be stored in checkpoints" in message
