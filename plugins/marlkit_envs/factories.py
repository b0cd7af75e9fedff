"""Resolving `env.id` to a factory of envs, which can be pickled for a worker process."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs import registration

from marlkit import require
from marlkit_envs.batch import SpaceSettings
from marlkit_envs.global_rng import imports_torch
from marlkit_envs.loading import import_object, wrap_build_errors
from marlkit_envs.sources import STEP_LIMIT_KEYS, GymnasiumSource, PettingZooSource, Source


class EnvFactory(NamedTuple):
    make_source: Callable[[SpaceSettings], Source]
    uses_torch: bool  # whether the env may sample from torch's global generator


def load_pettingzoo_factory(env_id: str, kwargs: dict[str, Any]) -> EnvFactory:
    """`env_id` is `[module:]registry_id`, a module with a `parallel_env`, or `module:callable`."""
    import pettingzoo

    module_name, _, env_name = env_id.rpartition(":")
    if env_name.startswith("mpe/"):
        module_name = module_name or "mpe2"  # which registers this namespace
    with wrap_build_errors(env_id):
        if "/" in env_name or "-" in env_name or env_name in pettingzoo.parallel_registry:
            if module_name:
                import_object(module_name)
            env_creator, default_kwargs = _load_registered_env(env_name)
            kwargs = default_kwargs | kwargs
        else:
            env_creator = import_object(env_id)
    defining_module = (
        env_creator if isinstance(env_creator, ModuleType) else inspect.getmodule(env_creator)
    )
    if isinstance(env_creator, ModuleType):
        env_creator = getattr(env_creator, "parallel_env", None)
    require(
        callable(env_creator), f"env.id={env_id} must have a parallel_env, or be MODULE:CALLABLE"
    )

    def make_source(settings: SpaceSettings) -> Source:
        with wrap_build_errors(env_id):
            return PettingZooSource(env_creator(**kwargs), env_id, settings)

    return EnvFactory(make_source, imports_torch(defining_module))


def _load_registered_env(env_name: str) -> tuple[Any, dict[str, Any]]:
    """Return the entry point and default arguments of a parallel env in PettingZoo's registry."""
    import pettingzoo

    normalised_id = pettingzoo.EnvSpec(env_name).id
    require(
        normalised_id in pettingzoo.parallel_registry
        or normalised_id not in pettingzoo.aec_registry,
        f"env.id={env_name} is turn-based, and only parallel envs are supported",
    )
    spec = pettingzoo.spec("parallel", env_name)
    limit_kwargs = {} if spec.max_cycles in (None, -1) else {"max_cycles": spec.max_cycles}
    return _load_entry_point(spec.entry_point), limit_kwargs | spec.kwargs


def load_gymnasium_factory(env_id: str, kwargs: dict[str, Any]) -> EnvFactory:
    """`env_id` is `[module:]registry_id` or `module:EnvClass`."""
    with wrap_build_errors(env_id):
        spec = _find_gymnasium_spec(env_id)
        env_creator = _load_entry_point(spec.entry_point)
        default_kwargs = dict(spec.kwargs)
        # `gymnasium.make` consumes max_episode_steps, so pass it to an env with its own limit.
        if (step_limit := kwargs.get("max_episode_steps") or 0) > 0:
            accepted_keys = {*spec.kwargs, *inspect.signature(env_creator).parameters}
            default_kwargs |= {key: step_limit for key in STEP_LIMIT_KEYS if key in accepted_keys}
    spec = dataclasses.replace(spec, entry_point=env_creator, kwargs=default_kwargs)

    def make_source(settings: SpaceSettings) -> Source:
        with wrap_build_errors(env_id):
            # Gymnasium's env checker rejects per-agent rewards.
            env = gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
            return GymnasiumSource(env, settings)

    return EnvFactory(make_source, imports_torch(inspect.getmodule(env_creator)))


def _find_gymnasium_spec(env_id: str) -> registration.EnvSpec:
    module_name, _, env_name = env_id.rpartition(":")
    env_creator = getattr(import_object(module_name), env_name, None) if module_name else None
    namespace, base_name, version = registration.parse_env_id(env_name)
    if version is None:
        version = registration.find_highest_version(namespace, base_name)
    registry_id = registration.get_env_id(namespace, base_name, version)
    if registry_id not in gymnasium.registry and callable(env_creator):
        return registration.EnvSpec(env_name, env_creator)
    return gymnasium.spec(registry_id)


def _load_entry_point(entry_point: Any) -> Any:
    return pkgutil.resolve_name(entry_point) if isinstance(entry_point, str) else entry_point
