"""An opponent that is trained at the same time as the run's team."""

import copy

from torch import Tensor

from marlkit import Env, Learner, LearningOpponent, Network, NetworkPolicy, TimeStep, open_policy
from marlkit_opponents.frozen import PinnedOpponent, get_strongest_policy_name


class CoTrain(PinnedOpponent, LearningOpponent):
    """Controls `team` with the network and exploration of `learner`, which the run also trains.

    Args:
        yardstick: The policy that the run's team is evaluated against. The default, which also
            applies to `learner`, is the first available of pretrained, scripted and random.
    """

    saved = ("acting_network", "acting_step")

    def __init__(
        self, env: Env, learner: Learner, team: int = 1, seed: int = 0, yardstick: str | None = None
    ) -> None:
        super().__init__(env, team, yardstick or get_strongest_policy_name(env, team))
        self.learner = learner
        self.learner_yardstick_name = get_strongest_policy_name(env, 1 - team)
        self.learner_yardstick = open_policy(self.learner_yardstick_name, env, 1 - team)
        self.acting_network = copy.deepcopy(learner.network).requires_grad_(False)
        self.acting_step = 0  # the env step that the exploration receives
        self.memory_size = learner.network.memory_size
        self.description = f"Opponent: co-trained. {learner.description}".strip()
        self._policy = NetworkPolicy(self.acting_network, learner.exploration)

    def refresh(self, network: Network, step: int) -> None:
        self.acting_network.load_state_dict(self.learner.network.state_dict())
        self.acting_step = step

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        self._policy.step = self.acting_step
        return self._policy(view, previous_action, memory)
