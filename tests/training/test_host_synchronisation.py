"""An iteration on an accelerator must not synchronise with the host.

The meta device replaces the accelerator: its tensors have shapes but no values, so reading a
scalar, copying to the host or producing a data-dependent shape fails on that device.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from marlkit import Collector, Env, MarlkitError, TimeStep
from marlkit.commands.building import build_component, load_constructor
from marlkit.commands.configs import compose_config
from marlkit.runtime.devices import require_memory
from marlkit.runtime.finite_checks import FiniteCheck
from marlkit.testing import CueGame
from marlkit.training.trainer import Trainer
from marlkit_opponents.co_train import CoTrain
from marlkit_opponents.frozen import Frozen
from marlkit_opponents.self_play import SelfPlay
from stub_envs import make_team

META_DEVICE = torch.device("meta")
aten = torch.ops.aten


class MetaEnv(Env):
    def __init__(self, team=None):
        self.num_envs = 8
        self.teams = (team or make_team(),) * 2
        self.view = TimeStep.allocate(self.teams[0], 8).map(lambda field: field.to(META_DEVICE))

    def reset(self, seed):
        pass

    def observe(self):
        return [self.view] * 2

    def step(self, actions):
        assert all(action.is_meta for action in actions)


class SynchronisationCounter(TorchDispatchMode):
    """Records operators that would synchronise with the host, and counts all device operators."""

    def __init__(self):
        super().__init__()
        self.synchronisations = []
        self.operator_count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if args and isinstance(args[0], torch.Tensor) and args[0].is_meta:
            self.operator_count += 1
            if operator is aten._local_scalar_dense.default:
                self.synchronisations.append(operator)
                return 1
            if operator in (aten.nonzero.default, aten.masked_select.default):
                self.synchronisations.append(operator)
                return args[0].new_empty(0, 1, dtype=torch.int64)
        return operator(*args, **kwargs or {})


def build_learner(overrides, team=None):
    config, team = compose_config([*overrides, "network.width=8"]), MetaEnv(team).teams[0]
    learner_arguments = {
        "team": team,
        "network": build_component(config, "network", team=team).to(META_DEVICE),
        "exploration": build_component(config, "exploration"),
    }
    if "critic" in config:
        learner_arguments["critic"] = load_constructor(config, "critic")
    return build_component(config, "learner", **learner_arguments)


def build_trainer(overrides, make_opponent, team=None):
    learner, env = build_learner(overrides, team), MetaEnv(team)
    opponent = make_opponent(env)
    collector = Collector(env, learner.network, learner.exploration, opponent, chunk_length=2)
    return Trainer(collector, learner, overlap=True, parallel=False)


def make_self_play(env):
    return SelfPlay(
        env, current_share=0.5, snapshot_every=1, swap_every=1, pool_size=1, zero_sum_rewards=True
    )


IPPO_OVERRIDES = ["learner=ippo", "learner.minibatches=1", "learner.epochs=1"]
REPLAY_OVERRIDES = [
    "learner.warmup_steps=0",
    "learner.batch_steps=16",
    "learner.replay_megabytes=1",
]


@pytest.mark.parametrize(
    ("overrides", "make_opponent"),
    [
        (
            ["critic=counterfactual", "learner.optimiser=adam", "learner.reused_rollouts=1"],
            make_self_play,
        ),
        (["learner=coma_textbook", "network=gru"], lambda env: Frozen(env, "random")),
        (IPPO_OVERRIDES, lambda env: CoTrain(env, build_learner(IPPO_OVERRIDES))),
        (["learner=qmix", "network=mlp", *REPLAY_OVERRIDES], lambda env: Frozen(env, "random")),
    ],
)
def test_an_iteration_reads_no_scalar_and_has_no_data_dependent_shape(overrides, make_opponent):
    trainer = build_trainer(overrides, make_opponent)
    trainer.collector.step = 1
    trainer.collector.sync_weights()  # self-play now has two snapshots in use
    with SynchronisationCounter() as counter:
        trainer.launch_iteration()
        outputs = trainer.launch_iteration()
    assert counter.synchronisations == []
    assert counter.operator_count > 100
    assert any(metric_name.endswith("grad_norm") for metric_name in outputs.metrics)


def test_hybrid_per_branch_actions_need_no_synchronisation():
    [team] = CueGame(1, actions="hybrid_per_branch").teams
    trainer = build_trainer([*IPPO_OVERRIDES, "network=mlp"], make_self_play, team)
    trainer.overlap = False
    with SynchronisationCounter() as counter:
        outputs = trainer.launch_iteration()
    assert counter.synchronisations == []
    assert "entropy" in outputs.metrics


def test_the_counter_detects_a_scalar_read_and_a_data_dependent_shape():
    values = torch.ones(3, device=META_DEVICE)
    with SynchronisationCounter() as counter:
        values.sum().item(), values.nonzero()
    assert len(counter.synchronisations) == 2


def test_a_deferred_check_fails_when_the_results_are_read():
    trainer = build_trainer(["learner=coma"], make_self_play)
    outputs = trainer.launch_iteration()
    assert len(outputs.checks) > 3
    failed_check = FiniteCheck(torch.tensor(torch.nan), lambda: "the description")
    with pytest.raises(MarlkitError, match="the description"):
        trainer.read_result(outputs._replace(episode_sums={}, counts={}, checks=[failed_check]))


def test_memory_is_checked_on_the_device_that_holds_the_buffer(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (10**6, 10**9))
    require_memory(2e6, "A buffer")
    with pytest.raises(MarlkitError, match="on cuda:1"):
        require_memory(2e6, "A buffer", torch.device("cuda:1"))
