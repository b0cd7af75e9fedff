"""Every built-in implementation passes its check from `marlkit.testing`."""

from functools import partial

import pytest

from marlkit.commands.building import build_component, load_constructor
from marlkit.commands.configs import compose_config, find_choices
from marlkit.testing import check_critic, check_env, check_exploration, check_learner

# Required overrides for each env, with short episodes where steps are slow.
ENV_OVERRIDES = {
    "gymnasium": [["env.id=rware:rware-tiny-2ag-v2", "env.kwargs={max_steps: 8}"]],
    "matrix": [[f"env.game={game_name}"] for game_name in ("climbing", "penalty", "two_step")],
    "pettingzoo": [
        ["env.id=mpe2.simple_speaker_listener_v4", "env.kwargs={max_cycles: 8}"],
        ["env.id=mpe2.simple_push_v3", "env.teams=[agent, adversary]"],
    ],
    "vmas": [["env.id=navigation", "env.max_steps=5"]],
    "unity": [],  # requires a Unity build, so this env is checked in tests/plugins/unity
}
# Overrides for a short run, applied to each learner that has the key.
SHORT_RUN_OVERRIDES = {
    "gap_scale": 1,
    "gamma": 0.5,
    "learning_rate": 0.02,
    "minibatches": 2,
    "epochs": 1,
    "warmup_steps": 500,
}
# The textbook estimator takes one small gradient step per batch, so it needs far more steps.
SLOW_LEARNERS = {"coma_textbook"}


def list_built_in_choices(group):
    choice_names = [
        choice_name for choice_name, providers in find_choices().items() if "marlkit" in providers
    ]
    return [
        choice_name.removeprefix(f"{group}/")
        for choice_name in choice_names
        if choice_name.startswith(f"{group}/")
    ]


@pytest.mark.parametrize(
    "overrides",
    [
        [f"env={env_name}", *env_overrides]
        for env_name in list_built_in_choices("env")
        for env_overrides in ENV_OVERRIDES.get(env_name, [[]])
    ],
    ids=" ".join,
)
def test_env_satisfies_its_contract(overrides):
    check_env(load_constructor(compose_config(overrides), "env"))


@pytest.mark.parametrize("exploration_name", list_built_in_choices("exploration"))
def test_exploration_satisfies_its_contract(exploration_name):
    check_exploration(
        build_component(compose_config([f"exploration={exploration_name}"]), "exploration")
    )


@pytest.mark.parametrize("critic_name", list_built_in_choices("critic"))
def test_critic_satisfies_its_contract(critic_name):
    check_critic(
        load_constructor(compose_config([f"critic={critic_name}", "critic.width=32"]), "critic")
    )


@pytest.mark.parametrize("learner_name", list_built_in_choices("learner"))
def test_learner_satisfies_its_contract(learner_name):
    config = compose_config([f"learner={learner_name}"])
    config.learner.update(
        {key: value for key, value in SHORT_RUN_OVERRIDES.items() if key in config.learner}
    )
    constructor = load_constructor(config, "learner")
    if "critic" in config:
        constructor = partial(
            constructor, critic=partial(load_constructor(config, "critic"), width=32)
        )
    check_learner(
        constructor,
        build_component(config, "exploration"),
        learns=learner_name not in SLOW_LEARNERS,
    )
