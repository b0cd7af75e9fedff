"""What the recurrent critics share."""

from torch import Tensor, nn

from marlkit import Cell, Critic, Estimate, Recurrent, Rollout, hidden_layers
from marlkit_coma.critics import Layers


class RecurrentCritic(Critic):
    """A critic that defines `unroll`. Its `forward` starts from a zero hidden state."""

    supports_per_branch_actions = True

    def forward(self, rollout: Rollout) -> Estimate:
        hidden_state = rollout.probs.new_zeros(rollout.probs.shape[1], self.hidden_state_size)
        return self.unroll(rollout, hidden_state)[0]


class RecurrentTrunk(nn.Module):
    """The first of `layers`, a recurrent cell, then the remaining `layers`."""

    def __init__(self, input_size: int, width: int, layers: Layers, cell: Cell) -> None:
        super().__init__()
        self.encoder = hidden_layers(input_size, width, layers[:1])
        self.recurrent = Recurrent(cell, width)
        self.decoder = hidden_layers(width, width, layers[1:])
        self.memory_size = self.recurrent.memory_size

    def forward(self, inputs: Tensor, hidden_state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Map `inputs` [T+1, B, G, F] to [T+1, B, G, width], as `unroll_sequences` does."""
        outputs, hidden_state = unroll_sequences(
            self.recurrent, self.encoder(inputs), hidden_state, first
        )
        return self.decoder(outputs), hidden_state


def unroll_sequences(
    recurrent: Recurrent, features: Tensor, hidden_state: Tensor, first: Tensor
) -> tuple[Tensor, Tensor]:
    """Run `recurrent` over G sequences per env, on `features` [T+1, B, G, width].

    `hidden_state` [B, G * memory_size] precedes row 0, and the returned one precedes row T.
    """
    outputs, memory = recurrent(
        features.flatten(1, 2),
        hidden_state.reshape(-1, recurrent.memory_size),
        first.repeat_interleave(features.shape[2], dim=1),
    )
    return outputs.view_as(features), memory.float().view_as(hidden_state)
