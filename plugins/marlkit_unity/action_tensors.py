"""Finds the parameters of the action distributions in an ML-Agents ONNX graph.

The files output only samples, so each parameter is found from the operators that sample with it.
"""

from typing import NamedTuple

import torch

from marlkit import MarlkitError, require
from marlkit_unity import contract
from marlkit_unity.graph import Graph, Program


class ActionTensors(NamedTuple):
    """The names of the tensors that parameterise a model's actions."""

    logits: list[str]  # one for each branch, or one for the joint action
    is_per_branch: bool
    gaussian: list[str]  # the mean and the standard deviation, or empty
    action_limit: float  # the env receives clamp(sample / action_limit, -1, 1)


def find_action_tensors(graph: Graph) -> ActionTensors:
    logits = _find_logits(graph)
    has_gaussian = contract.CONTINUOUS_ACTIONS in graph.producers
    require(logits or has_gaussian, "it is not an ML-Agents policy")
    gaussian, action_limit = _find_gaussian(graph) if has_gaussian else ([], 1.0)
    return ActionTensors(logits, len(logits) > 1, gaussian, action_limit)


def _find_gaussian(graph: Graph) -> tuple[list[str], float]:
    """Find [mean, std] and limit in clip(mean + noise * std, -limit, limit) / limit."""
    clipped_name, limit = contract.CONTINUOUS_ACTIONS, 1.0
    if division_operands := graph.get_operands(clipped_name, "Div"):
        clipped_name, divisor_name = division_operands
        limit = float(Program(graph, [divisor_name])({})[0])
    for sample_name in graph.get_operands(clipped_name, "Clip")[:1]:
        match graph.get_operands(sample_name, "Add"):
            case [mean, deviation]:
                match graph.get_operands(deviation, "Mul"):
                    case [noise, std] if graph.get_operands(noise, "RandomNormalLike"):
                        _require_clip_limit(graph, sample_name, clipped_name, limit)
                        return [mean, std], limit
    raise MarlkitError(
        f"its continuous actions come from the operator {graph.producers[clipped_name].op_type}, "
        "but only a clipped Gaussian (PPO or MA-POCA, not SAC) is supported"
    )


def _require_clip_limit(graph: Graph, sample_name: str, clipped_name: str, limit: float) -> None:
    program = Program(graph, [clipped_name], extra_inputs=[sample_name])
    bounds = program({sample_name: torch.tensor([-torch.inf, torch.inf])})[0] / limit
    require(
        bounds.tolist() == [-1, 1], f"its continuous actions lie in {bounds.tolist()}, not [-1, 1]"
    )


def _find_logits(graph: Graph) -> list[str]:
    sampler_inputs = [
        node.input[0] for node in graph.producers.values() if node.op_type == "Multinomial"
    ]
    for tensor_name in (contract.ACTIONS, contract.LEGACY_ACTIONS):
        sampler_inputs = sampler_inputs or graph.get_operands(tensor_name, "Concat")
    return [
        _find_unmasked_logits(graph, _find_softmax_input(graph, tensor_name))
        for tensor_name in sampler_inputs
    ]


def _find_softmax_input(graph: Graph, tensor_name: str) -> str:
    """Find z in log(softmax(z)) or log(softmax(z) + epsilon)."""
    for probs in graph.get_operands(tensor_name, "Log"):
        for term in [probs, *graph.get_operands(probs, "Add")]:
            for z in graph.get_operands(term, "Softmax"):
                return z
    return tensor_name


def _find_unmasked_logits(graph: Graph, tensor_name: str) -> str:
    """Find z in z * mask - penalty(mask). `OnnxPolicy` masks all slots' logits itself."""
    match graph.get_operands(tensor_name, "Sub"):
        case [masked_logits, penalty] if graph.get_source_inputs(penalty) == {contract.MASKS}:
            match graph.get_operands(masked_logits, "Mul"):
                case [z, mask] if graph.get_source_inputs(mask) == {contract.MASKS}:
                    return z
    return tensor_name
