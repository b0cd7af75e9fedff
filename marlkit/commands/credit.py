"""Each agent's credit in a match, for `watch --credit`."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from omegaconf import DictConfig

from marlkit.acting.actor import copy_row
from marlkit.acting.evaluation import MatchStep
from marlkit.commands import matches
from marlkit.commands.building import build_learner
from marlkit.commands.co_training import TEAM_GROUPS, make_opponent_team_config
from marlkit.commands.stored_configs import load_stored_config
from marlkit.data import Rollout
from marlkit.errors import MarlkitError, require
from marlkit.interfaces import Env, Learner, Policy
from marlkit.storage import checkpoints
from marlkit.training.actor_critic import ActorCritic
from marlkit.training.counterfactuals import SAMPLE_COUNT, CounterfactualSimulator, record_snapshots
from marlkit.visualisation.credit import Credit, mask_credit

_MAX_BATCH_SIZE = 128  # steps of the match that are simulated at once


def record_credit(
    match: Iterable[MatchStep],
    env: Env,
    policies: Sequence[Policy],
    learner: Learner,
    config: DictConfig,
    lookahead_steps: int,
) -> tuple[Rollout, Credit]:
    """Run `match`, and return the rows and the credit of `config.team` in env 0.

    The credit is simulated if the env and the learner support that, and is otherwise the learner's.
    """
    can_simulate = env.has_batched_state and all(team.has_joint_actions for team in env.teams)
    if lookahead_steps and can_simulate and isinstance(learner, ActorCritic):
        snapshots = record_snapshots(match, env, learner, config.team)
        rollout = Rollout.stack(snapshot.rows[config.team] for snapshot in snapshots)
        batch_size = math.ceil(len(snapshots) / math.ceil(len(snapshots) / _MAX_BATCH_SIZE))
        with matches.open_env(config, SAMPLE_COUNT * batch_size) as batch_env:
            simulator = CounterfactualSimulator(batch_env, policies, learner, config.team)
            simulated_credit = simulator.compute_credit(snapshots, lookahead_steps)
        return rollout, mask_credit(simulated_credit[:, None], rollout)
    rollout = Rollout.stack(
        copy_row(views, outputs, config.team).map(lambda field: field[:1])
        for views, outputs in match
    )
    credit = learner.credit(rollout)
    if credit is None:
        raise MarlkitError(
            "This run's learner assigns no credit. It needs a critic that evaluates each agent's "
            "action, such as a counterfactual one."
        )
    return rollout, mask_credit(credit, rollout)


def load_learner(policy: str, env: Env, team: int) -> Learner:
    run_directory, path = matches.find_run_directory(policy), Path(policy).expanduser()
    if run_directory is None:
        raise MarlkitError(
            f"--credit needs a run directory, which has the critic: {policy} is not one"
        )
    checkpoint = checkpoints.read_run_or_checkpoint(path)
    require(
        "processes" in checkpoint,
        f"{path} contains no critic: pass --credit the run directory, {run_directory}",
    )
    trainer_state = checkpoint["processes"][0]["trainer"]
    # The first of a co-trained run's networks is its own team's.
    is_opponent = team != next(iter(checkpoint.get("team_networks", [team])))
    stored_keys = ("team", "opponent") if is_opponent else TEAM_GROUPS
    config = load_stored_config(run_directory, ("seed", *stored_keys))
    if is_opponent:
        config, trainer_state = make_opponent_team_config(config), trainer_state["opponent_updater"]
    config.team, config.device = team, "cpu"
    learner = build_learner(config, env, config.seed)
    try:
        learner.load_state_dict(trainer_state["learner"])
    except RuntimeError as error:
        raise MarlkitError(
            f"The critic of {run_directory} does not match this env's state"
        ) from error
    return learner
