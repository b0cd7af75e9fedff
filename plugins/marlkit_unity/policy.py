"""Batched, seeded inference for ML-Agents ONNX files.

The files sample inside the graph, without a seed. Only the subgraph that computes the parameters
of the action distributions is executed, and the caller samples.
"""

from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor

from marlkit import MarlkitError, Policy, Role, TeamSpec, TimeStep, require
from marlkit_unity import contract
from marlkit_unity.action_tensors import find_action_tensors
from marlkit_unity.graph import Graph
from marlkit_unity.role_network import OnnxRoleNetwork, to_index

# Finite, so that softmax is finite without legal actions.
MASKED_LOGIT = torch.finfo(torch.float32).min


class OnnxPolicy(Policy):
    """A policy with one file per slot. Slots with the same role and file form one batch."""

    def __init__(self, team: TeamSpec, files: Sequence[Path]) -> None:
        slots_by_model: dict[tuple[Role, Path], list[int]] = {}
        for slot, model_key in enumerate(zip(team.roles, files, strict=True)):
            slots_by_model.setdefault(model_key, []).append(slot)
        self._team = team
        self._models = [
            (to_index(slots), _load_model(file, team, role))
            for (role, file), slots in slots_by_model.items()
        ]
        self.memory_size = max(model.memory_size for _, model in self._models)

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        # The action axis is first, because softmax is several times faster with a long inner axis.
        scores = torch.empty(self._team.num_scores, *view.active.shape)
        next_memory = torch.zeros_like(memory)
        for slots, model in self._models:
            memory_columns = slice(model.memory_size)
            role_scores, next_memory[:, slots, memory_columns] = model(
                view.obs[:, slots],
                view.legal[:, slots],
                previous_action[:, slots],
                memory[:, slots, memory_columns],
            )
            scores[:, :, slots] = role_scores.permute(2, 0, 1)
        logits, legal = scores[: self._team.num_actions], view.legal.permute(2, 0, 1)
        for head_logits in logits.masked_fill_(~legal, MASKED_LOGIT).split(self._team.head_sizes):
            head_logits.copy_(head_logits.softmax(0))
        logits.mul_(legal)
        return scores.permute(1, 2, 0).contiguous(), next_memory


def select_files_by_slot(files: Sequence[Path], team: TeamSpec) -> list[Path]:
    """Select for each slot the file named after that slot, or otherwise after its role."""
    if len(files) == len(team.slots_by_role) == 1:  # unambiguous, so the name is ignored
        return [files[0]] * team.num_agents
    files_by_stem = {file.stem.casefold(): file for file in files}
    selected_files = []
    for slot, role in enumerate(team.roles):
        candidate_stems = (contract.get_numbered_name(team, slot).casefold(), role.name.casefold())
        matching_files = [files_by_stem[stem] for stem in candidate_stems if stem in files_by_stem]
        require(
            matching_files,
            f"{files[0].parent} has no {role.name}.onnx, only "
            f"{', '.join(file.name for file in files)}; the team is {team}",
        )
        selected_files.append(matching_files[0])
    return selected_files


def _load_model(path: Path, team: TeamSpec, role: Role) -> OnnxRoleNetwork:
    try:
        graph = Graph(onnx.load(path, format="protobuf").graph)
        return OnnxRoleNetwork(graph, find_action_tensors(graph), team, role)
    except DecodeError as error:
        raise MarlkitError(f"{path} is not an ONNX file, or is corrupt") from error
    except (MarlkitError, OSError, RuntimeError, TypeError) as error:
        raise MarlkitError(f"Cannot load {path}: {error}") from error
