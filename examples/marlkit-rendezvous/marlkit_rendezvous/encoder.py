"""An observation encoder: self-attention over the observation's features."""

import torch
from torch import Tensor, nn

from marlkit import Count, checked, require


class AttentionEncoder(nn.Module):
    """Embeds each feature (in `Rendezvous`, each cell) as a token, and mean-pools the tokens."""

    @checked
    def __init__(self, obs_size: int, embedding_size: Count = 16, heads: Count = 2) -> None:
        super().__init__()
        require(
            embedding_size % heads == 0,
            f"embedding_size={embedding_size} must be a multiple of heads={heads}",
        )
        self.value_embedding = nn.Parameter(torch.randn(obs_size, embedding_size))
        self.position_embedding = nn.Parameter(0.1 * torch.randn(obs_size, embedding_size))
        self.attention = nn.MultiheadAttention(embedding_size, heads, batch_first=True)
        self.norm = nn.LayerNorm(embedding_size)

    def forward(self, obs: Tensor) -> Tensor:
        """Map `obs` [rows, obs_size] to features [rows, embedding_size]."""
        tokens = obs[..., None] * self.value_embedding + self.position_embedding
        attended, _ = self.attention(tokens, tokens, tokens, need_weights=False)
        features: Tensor = self.norm((tokens + attended).mean(1))
        return features
