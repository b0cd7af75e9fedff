"""Checks that an exported model computes the same scores as its network."""

import onnx
import torch
from torch import Tensor

from marlkit import ActionDistribution, EntitySensor, Network, TimeStep, make_generator, require
from marlkit_unity import contract
from marlkit_unity.action_tensors import find_action_tensors
from marlkit_unity.graph import Graph
from marlkit_unity.role_network import OnnxRoleNetwork

STEP_COUNT = 4
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 6, 64  # half the minimum differs from the trace's batch size
MAX_OBS_VALUES = 2**20  # per step, which reduces the batch size for images
TOLERANCE = 1e-3  # relative to the largest score


@torch.no_grad()
def verify_model(model: onnx.ModelProto, network: Network, slot: int) -> None:
    """Import `model`, and compare its logits and mean with `network`'s on random input sequences.

    The model receives only `slot` in half of the envs, so a network that depends on teammates or on
    the rest of the batch fails.
    """
    onnx.checker.check_model(model, full_check=True)
    team, role, graph = network.team, network.team.roles[slot], Graph(model.graph)
    tensors = find_action_tensors(graph)
    if role.branches:  # a deterministic model does not sample from these logits
        tensors = tensors._replace(logits=[contract.LOGITS])
    role_model = OnnxRoleNetwork(graph, tensors, team, role)
    logit_columns = contract.get_head_columns(team, role) if role.branches else []
    columns = [*logit_columns, *range(team.num_actions, team.num_actions + role.continuous_size)]
    batch_size = MAX_OBS_VALUES // (team.num_agents * team.obs_size)
    batch_size = min(max(batch_size, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
    model_rows = slice(batch_size // 2), [slot]
    generator = make_generator(0, "export verification")
    legal = TimeStep.allocate(team, batch_size).legal
    zero_scores = torch.zeros(*legal.shape[:2], team.num_scores)
    random_actions = ActionDistribution.from_scores(team, zero_scores, legal)
    previous_action = team.make_null_action(batch_size)
    memory = torch.zeros(*legal.shape[:2], network.memory_size)
    model_memory = memory[model_rows]
    # Normalising a feature whose mean is far above its deviation amplifies rounding errors.
    max_shift = network.normaliser.get_transform()[1].abs().max() if network.normaliser else 0.0
    tolerance = TOLERANCE + 10 * torch.finfo().eps * max_shift
    for _ in range(STEP_COUNT):
        obs = _sample_observations(network, batch_size, generator)
        model_scores, model_memory = role_model(
            obs[model_rows], legal[model_rows], previous_action[model_rows], model_memory
        )
        scores, memory = network.step(obs, previous_action, memory)
        expected = scores[model_rows][..., columns]
        require(expected.isfinite().all(), "its scores on random inputs are NaN or infinite")
        max_error = (model_scores[..., columns] - expected).abs().max()
        require(
            max_error <= tolerance * expected.abs().max(),
            f"its scores differ from the ONNX model's by {max_error:.3g}",
        )
        previous_action = team.join_action(*random_actions.sample(generator))


def _sample_observations(network: Network, batch_size: int, generator: torch.Generator) -> Tensor:
    """Return float32 [B, N, O], with zeros in the padding and in half of the entities."""
    team = network.team
    obs = torch.randn(batch_size, team.num_agents, team.obs_size, generator=generator)
    if normaliser := network.normaliser:  # the training distribution, with some values clipped
        scale, shift, limit = normaliser.get_transform()
        obs = ((normaliser.limit / 2 * obs - shift) / scale).where(limit.isfinite(), obs)
    for role, slot_obs in zip(team.roles, obs.unbind(1), strict=True):
        slot_obs[:, role.obs_size :] = 0
        for sensor, view in zip(role.sensors, role.split_observation(slot_obs), strict=True):
            if isinstance(sensor, EntitySensor):
                view.mul_(torch.rand(*view.shape[:2], 1, generator=generator) < 0.5)
    return obs
