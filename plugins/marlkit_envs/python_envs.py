"""Adapters for unbatched envs: PettingZoo's and Gymnasium's."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from marlkit import MAX_JOINT_ACTIONS, Count, checked
from marlkit_envs.adapter import Adapter
from marlkit_envs.batch import (
    MAX_HEAD_SIZE,
    ActionBatch,
    ShardSettings,
    SpaceSettings,
    StepBatch,
    require_equal_specs,
)
from marlkit_envs.global_rng import GlobalRngState, preserve_global_rng
from marlkit_envs.loading import require_package
from marlkit_envs.sensors import ImageLayout
from marlkit_envs.teams import TeamsSetting

if TYPE_CHECKING:
    from marlkit_envs.factories import EnvFactory

WorkerCount = Annotated[int, Field(ge=0)]
JointActionCount = Annotated[Count, Field(le=MAX_HEAD_SIZE)]

DEFAULT_MAX_ENTITIES = 32


class ShardedAdapter(Adapter):
    """A batch partitioned over `workers` processes. Results do not depend on `workers`."""

    unsafe_settings = ("id", "kwargs", "workers")  # another user's run needs --trust to set these
    previous_defaults: ClassVar[dict[str, Any]] = Adapter.previous_defaults | {
        "seed_episodes": False,
        "max_joint_actions": MAX_HEAD_SIZE,
    }

    def __init__(
        self,
        title: str,
        load_factory: Callable[[], EnvFactory],
        num_envs: int,
        workers: int,
        teams: TeamsSetting,
        team_in_state: bool,
        settings: ShardSettings,
    ) -> None:
        from marlkit_envs.workers import LocalWorker, SubprocessWorker  # needs gymnasium

        with preserve_global_rng(), GlobalRngState(seed=0):  # an import may use the RNGs
            factory = load_factory()
        self.num_envs = num_envs
        self.workers: list[LocalWorker | SubprocessWorker] = [
            SubprocessWorker() for _ in range(min(workers, num_envs))
        ] or [LocalWorker()]
        self.partitions = [
            partition.tolist() for partition in np.array_split(range(num_envs), len(self.workers))
        ]
        try:
            self._call_workers(
                "build", [(factory, partition, settings) for partition in self.partitions]
            )
            agents = require_equal_specs(
                self._call_workers("get_agent_specs", [()] * len(self.workers))
            )
            self.max_steps, *_ = self._call_workers("get_max_steps", [()] * len(self.workers))
            super().__init__(
                title,
                agents,
                teams,
                team_in_state,
                settings.spaces.flatten_observations,
                self.reset_batch(seed=0),
            )
        except BaseException:
            self.close()
            raise

    def reset_batch(self, seed: int) -> StepBatch:
        seeds = np.random.SeedSequence(seed).generate_state(self.num_envs)
        return self._scatter_gather("reset", [seeds[partition] for partition in self.partitions])

    def step_batch(self, actions: ActionBatch) -> StepBatch:
        shard_actions = [
            ActionBatch(actions.indices[partition], actions.values[partition])
            for partition in self.partitions
        ]
        return self._scatter_gather("step", shard_actions)

    def render(self, index: int = 0, **options: Any) -> NDArray[np.uint8] | None:
        """Return the env's own frame, if its `render_mode` is "rgb_array"."""
        for worker, indices in zip(self.workers, self.partitions, strict=True):
            if index in indices:
                worker.send("render", indices.index(index))
                frame: NDArray[np.uint8] | None = _check_response(worker.receive())
                return frame
        raise IndexError(f"index={index} is out of range for num_envs={self.num_envs}")

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    def _scatter_gather(self, method_name: str, argument_by_worker: list[Any]) -> StepBatch:
        batches: list[StepBatch] = self._call_workers(method_name, list(zip(argument_by_worker)))
        if len(batches) == 1:
            return batches[0]
        return StepBatch(*map(np.concatenate, zip(*batches, strict=True)))

    def _call_workers(self, method_name: str, arguments_by_worker: list[Any]) -> list[Any]:
        for worker, worker_arguments in zip(self.workers, arguments_by_worker, strict=True):
            worker.send(method_name, *worker_arguments)
        # Read every response before raising, so that a later call does not read a stale response.
        responses = [worker.receive() for worker in self.workers]
        return list(map(_check_response, responses))


def _check_response(response: Any) -> Any:
    if isinstance(response, Exception):
        raise response
    return response


class PettingZoo(ShardedAdapter):
    """A PettingZoo parallel env. conf/env/pettingzoo.yaml describes the parameters."""

    @checked
    def __init__(
        self,
        num_envs: Count,
        id: str,
        kwargs: dict[str, Any] | None = None,
        workers: WorkerCount = 0,
        teams: TeamsSetting = "auto",
        use_state: bool = True,
        max_steps: Count | None = None,
        team_in_state: bool = True,
        seed_episodes: bool = True,
        flatten_observations: bool = False,
        image_layout: ImageLayout = "auto",
        max_entities: Count = DEFAULT_MAX_ENTITIES,
        max_joint_actions: JointActionCount = MAX_JOINT_ACTIONS,
    ) -> None:
        require_package("pettingzoo")
        from marlkit_envs.factories import load_pettingzoo_factory

        spaces = SpaceSettings(flatten_observations, image_layout, max_entities, max_joint_actions)
        super().__init__(
            f"PettingZoo: {id}",
            partial(load_pettingzoo_factory, id, kwargs or {}),
            num_envs,
            workers,
            teams,
            team_in_state,
            ShardSettings(max_steps, seed_episodes, use_state, spaces),
        )


class Gymnasium(ShardedAdapter):
    """A Gymnasium env with one or more agents. conf/env/gymnasium.yaml describes the parameters."""

    previous_defaults: ClassVar[dict[str, Any]] = ShardedAdapter.previous_defaults | {
        "teams": "one"
    }

    @checked
    def __init__(
        self,
        num_envs: Count,
        id: str,
        kwargs: dict[str, Any] | None = None,
        workers: WorkerCount = 0,
        teams: TeamsSetting = "auto",
        max_steps: Count | None = None,
        team_in_state: bool = True,
        seed_episodes: bool = True,
        flatten_observations: bool = False,
        image_layout: ImageLayout = "auto",
        max_entities: Count = DEFAULT_MAX_ENTITIES,
        max_joint_actions: JointActionCount = MAX_JOINT_ACTIONS,
    ) -> None:
        require_package("gymnasium")
        from marlkit_envs.factories import load_gymnasium_factory

        spaces = SpaceSettings(flatten_observations, image_layout, max_entities, max_joint_actions)
        super().__init__(
            f"Gymnasium: {id}",
            partial(load_gymnasium_factory, id, kwargs or {}),
            num_envs,
            workers,
            teams,
            team_in_state,
            ShardSettings(max_steps, seed_episodes, use_state=False, spaces=spaces),
        )
