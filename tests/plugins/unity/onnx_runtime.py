"""Runs ML-Agents files with onnxruntime, using the conventions of Unity's runtime."""

import functools

import numpy as np
import onnx
import onnxruntime
import torch

from marlkit import (
    EntitySensor,
    ImageSensor,
    Network,
    NetworkPolicy,
    Role,
    TeamSpec,
    TimeStep,
)
from marlkit_unity import marlkit_load_policy

STRIKER, GOALIE = Role("Striker", (5, 3), (3, 2, 3)), Role("Goalie", (6,), (5,))
TEAM, BATCH = TeamSpec((STRIKER, GOALIE, STRIKER)), 16


def make_random_network(team=TEAM, greedy=False, **settings):
    """Return a network with random weights large enough for every input to affect the output."""
    settings = {"width": 16, "normalise_observations": False} | settings
    network, rng = Network(team, **settings), torch.Generator().manual_seed(0)
    network.greedy = greedy
    for weight in network.requires_grad_(False).parameters():
        weight.normal_(std=0.3, generator=rng)
    if network.normaliser:  # narrower than the test observations, so that some are clipped
        obs_shape = (4, BATCH, team.num_agents, team.obs_size)
        obs_means = torch.rand(obs_shape[2:], generator=rng)
        network.normaliser.update(obs_means + 0.2 * torch.randn(obs_shape, generator=rng))
    return network.eval()


def combine_branches(values, branches, per_branch):
    """Convert [B, sum(branches)] to a role's actions. A joint action's value is the product."""
    if per_branch and branches:
        return values
    return functools.reduce(
        lambda joint, branch: (joint[:, :, None] * branch[:, None]).flatten(1),
        values.split(branches, 1) if branches else [],
        torch.ones(BATCH, 1),
    )


def make_random_view(team, seed=0, sparse=False):
    """Return a view with one masked choice per agent, and each slot's Unity action mask."""
    view, masks, rng = TimeStep.allocate(team, BATCH), [], torch.Generator().manual_seed(seed)
    for slot, role in enumerate(team.roles):
        sensor_views = role.split_observation(view.obs[:, slot])
        for sensor, sensor_obs in zip(role.sensors, sensor_views, strict=True):
            if sparse:  # like rays and grids
                sensor_obs.bernoulli_(0.15, generator=rng)
            elif isinstance(sensor, ImageSensor):
                sensor_obs.uniform_(generator=rng)
            else:
                sensor_obs.normal_(generator=rng)
            if isinstance(sensor, EntitySensor):  # the fraction present rises from none to all
                draws = torch.rand(BATCH, sensor.max_entities, 1, generator=rng)
                sensor_obs *= draws < torch.linspace(0, 1, BATCH)[:, None, None]
        choice_count = sum(role.branches)
        masked_choice = torch.randint(max(choice_count, 1), (BATCH, 1), generator=rng)
        masks.append((torch.arange(choice_count) != masked_choice).float())
        legal = combine_branches(masks[-1], role.branches, team.per_branch).bool()
        view.legal[:, slot, team.get_action_columns(role)[: legal.shape[1]]] = legal
    return view, masks


class UnityRuntime:
    """Runs one file with onnxruntime, and feeds its memory back.

    Besides the file's outputs, `run` returns `probs`, the concatenated categorical distributions,
    and `noise`, the standard normal sample behind the continuous action.
    """

    def __init__(self, model_path, role):
        model, self.role = onnx.load(model_path), role
        nodes = model.graph.node
        attention_weights = {node.input[0] for node in nodes if node.op_type == "MatMul"}
        self.probs_names = [
            node.output[0]
            for node in nodes
            if node.op_type == "Softmax" and node.output[0] not in attention_weights
        ]
        self.noise_names = [node.output[0] for node in nodes if node.op_type == "RandomNormalLike"]
        node_outputs = {name for node in nodes for name in node.output}
        # A legacy file declares outputs that no node produces.
        self.output_names = [
            *(output.name for output in model.graph.output if output.name in node_outputs),
            *self.probs_names,
            *self.noise_names,
        ]
        del model.graph.output[:]
        for output_name in self.output_names:
            model.graph.output.add(name=output_name)
        onnxruntime.set_seed(0)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.inputs = {
            graph_input.name: torch.zeros(BATCH, *graph_input.shape[1:])
            for graph_input in self.session.get_inputs()
        }

    def run(self, obs=None, masks=None):
        inputs = dict(self.inputs)
        if obs is not None:
            for index, sensor_obs in enumerate(self.role.split_observation(obs)):
                inputs[f"obs_{index}"] = inputs[f"visual_observation_{index}"] = sensor_obs
            inputs |= {"vector_observation": obs, "action_masks": masks}
        input_feed = {name: inputs[name].contiguous().numpy() for name in self.inputs}
        arrays = self.session.run(None, input_feed)
        outputs = dict(zip(self.output_names, map(torch.tensor, arrays), strict=True))
        if "recurrent_out" in outputs:
            self.inputs["recurrent_in"] = outputs["recurrent_out"]
        for key, names in (("probs", self.probs_names), ("noise", self.noise_names)):
            outputs[key] = torch.cat([torch.zeros(BATCH, 0), *map(outputs.pop, names)], 1)
        return outputs


def assert_matches_outputs(parameters, outputs, team, role, tolerance):
    """Compare one slot's `Policy` output [B, A + 2C] with the `outputs` of `UnityRuntime.run`."""
    assert_close = functools.partial(torch.testing.assert_close, atol=tolerance, rtol=0)
    probs, mean, std = parameters.split([team.num_actions, *[team.continuous_size] * 2], 1)
    role_probs = outputs["probs"]
    if role_probs.shape[1] == sum(role.branches):
        role_probs = combine_branches(role_probs, role.branches, team.per_branch)
    expected_probs, columns = torch.zeros_like(probs), team.get_action_columns(role)
    expected_probs[:, columns] = 1
    expected_probs[:, columns[: role_probs.shape[1]]] = role_probs
    assert_close(probs, expected_probs)
    if role.continuous_size:
        mean, std = mean[:, : role.continuous_size], std[:, : role.continuous_size]
        assert_close((mean + std * outputs["noise"]).clamp(-1, 1), outputs["continuous_actions"])
        if "deterministic_continuous_actions" in outputs:
            assert_close(mean.clamp(-1, 1), outputs["deterministic_continuous_actions"])


def read_action(outputs, team, role, prefix=""):
    """Return one slot's discrete and continuous action in `team`'s format, from its outputs."""
    discrete = torch.zeros(BATCH, len(team.head_sizes), dtype=torch.int64)
    continuous = torch.zeros(BATCH, team.continuous_size)
    if role.branches:
        choices = outputs[f"{prefix}discrete_actions"]
        if not team.per_branch:
            choices = torch.tensor(np.ravel_multi_index(choices.numpy().T, role.branches))[:, None]
        discrete[:, : choices.shape[1]] = choices
    if role.continuous_size:
        continuous[:, : role.continuous_size] = outputs[f"{prefix}continuous_actions"]
    return discrete, continuous


def assert_matches_network(directory, stems, network, tolerance=1e-5):
    """Compare onnxruntime and the importer with `network`. `stems` names each slot's file."""
    team = network.team
    runtimes = [
        UnityRuntime(directory / f"{stem}.onnx", role)
        for stem, role in zip(stems, team.roles, strict=True)
    ]
    policies = [NetworkPolicy(network), marlkit_load_policy(directory, team)]
    memories = [torch.zeros(BATCH, team.num_agents, policy.memory_size) for policy in policies]
    action = team.make_null_action(BATCH)
    for step in range(4):
        view, masks = make_random_view(team, step)
        results = [
            policy(view, action, memory) for policy, memory in zip(policies, memories, strict=True)
        ]
        memories, slot_actions = [memory for _, memory in results], []
        for slot, (runtime, role) in enumerate(zip(runtimes, team.roles, strict=True)):
            outputs = runtime.run(view.obs[:, slot], masks[slot])
            for parameters, _ in results:
                assert_matches_outputs(parameters[:, slot], outputs, team, role, tolerance)
            slot_actions.append(read_action(outputs, team, role))
            best_actions, _ = read_action(outputs, team, role, "deterministic_")
            head_probs = results[0][0][:, slot, : team.num_actions].split(team.head_sizes, 1)
            for probs, sampled_action, best_action in zip(
                head_probs, slot_actions[-1][0].T, best_actions.T, strict=True
            ):
                assert (probs[torch.arange(BATCH), sampled_action] > 0).all()
                assert torch.equal(best_action, probs.argmax(1))
        discrete, continuous = (torch.stack(parts, 1) for parts in zip(*slot_actions, strict=True))
        action = team.join_action(discrete if team.per_branch else discrete[..., 0], continuous)
