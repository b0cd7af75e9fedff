"""Adapting any torch module as a network's observation encoder."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from marlkit.data import TeamSpec
from marlkit.errors import MarlkitError, require
from marlkit.networks.recipes import load_recipe
from marlkit.runtime.precision import autocast

# A module, its constructor, or a recipe for its constructor.
EncoderSource = Callable[..., Any] | Mapping[str, Any]


class ObservationEncoder(nn.Module):
    """Applies a user's module, which maps float32 [rows, obs_size] to [rows, output_size].

    A constructor receives `team`, `obs_size` and `width`, where it declares them unbound.
    """

    def __init__(self, source: EncoderSource, team: TeamSpec, width: int) -> None:
        super().__init__()
        try:
            # Copy the module, so that towers share no instance, even one bound in a partial.
            self.module = copy.deepcopy(_build_module(source, team, width))
        except TypeError as error:
            raise MarlkitError(f"network.encoder cannot be built: {error}") from error
        class_name, input_shape = type(self.module).__name__, (2, team.obs_size)
        try:
            with torch.no_grad():
                output = self.module.eval()(torch.zeros(input_shape))
        except Exception as error:
            raise MarlkitError(
                f"The encoder {class_name} fails on shape {input_shape}: {error}"
            ) from error
        require(
            isinstance(output, Tensor) and output.dim() == 2 and len(output) == 2,
            f"The encoder {class_name} must map [rows, {team.obs_size}] to a tensor "
            "[rows, features]",
        )
        self.module.train()
        self.output_size = output.shape[-1]

    def forward(self, obs: Tensor) -> Tensor:
        """Map `obs` [..., obs_size] to [..., output_size]."""
        with autocast(obs.device):
            features: Tensor = self.module(obs.reshape(-1, obs.shape[-1]))
        return features.reshape(*obs.shape[:-1], -1)


def _build_module(source: EncoderSource, team: TeamSpec, width: int) -> nn.Module:
    if isinstance(source, nn.Module):
        return source
    if isinstance(source, Mapping):
        require("_target_" in source, "network.encoder needs a _target_")
        source = load_recipe(source, team)
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(ValueError):  # a built-in without a signature
        parameters = inspect.signature(source).parameters
    available_arguments = {"team": team, "obs_size": team.obs_size, "width": width}
    bound_keywords = getattr(source, "keywords", {})
    argument_names = (available_arguments.keys() & parameters.keys()) - bound_keywords.keys()
    module = source(**{key: available_arguments[key] for key in argument_names})
    if not isinstance(module, nn.Module):
        raise MarlkitError(
            f"network.encoder must build a torch module, not a {type(module).__name__}"
        )
    return module
