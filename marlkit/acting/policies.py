"""The random policy, the policy that runs a network, and a deterministic wrapper."""

from torch import Tensor

from marlkit.data import TeamSpec, TimeStep
from marlkit.functional.actions import ActionDistribution
from marlkit.functional.distributions import greedy, masked_softmax, uniform
from marlkit.interfaces import Exploration, Policy
from marlkit.networks.agent import Network


class RandomPolicy(Policy):
    """Uniform over the legal actions, and over [-1, 1] for continuous ones."""

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        return uniform(view.legal), memory


class NetworkPolicy(Policy):
    """Runs `network` in eval mode. Without `exploration`, it is a softmax or a greedy policy."""

    def __init__(self, network: Network, exploration: Exploration | None = None) -> None:
        self.network = network
        self.exploration = exploration
        self.memory_size = network.memory_size
        self.step = 0  # the env step that `exploration` receives

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.network.training:  # the trainer sets train mode again before each update
            self.network.eval()
        device = self.network.device
        inputs = (tensor.to(device) for tensor in (view.obs, previous_action, memory))
        scores, memory = self.network.call_step(*inputs)
        scores = scores.to(view.legal.device)  # `memory` stays, since only the network reads it
        distribution = ActionDistribution.from_scores(
            self.network.team, scores, view.legal, self._compute_probs
        )
        return distribution.to_parameters(), memory

    def _compute_probs(self, logits: Tensor, legal: Tensor) -> Tensor:
        if self.exploration:
            return self.exploration(logits, legal, self.step)
        return (greedy if self.network.greedy else masked_softmax)(logits, legal)


class DeterministicPolicy(Policy):
    """Selects the most probable legal action of `policy`; of several, the lowest index.

    Its continuous action is the mean.
    """

    def __init__(self, policy: Policy, team: TeamSpec) -> None:
        self.policy = policy
        self.team = team
        self.memory_size = policy.memory_size

    def __call__(
        self, view: TimeStep, previous_action: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        parameters, memory = self.policy(view, previous_action, memory)
        distribution = ActionDistribution.from_parameters(self.team, parameters)
        return distribution.to_deterministic(view.legal).to_parameters(), memory
