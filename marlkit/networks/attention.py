"""Attention over unordered sets of variable size.

Axes: R rows, E entities, S subsets, W width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from marlkit.data import EntitySensor
from marlkit.errors import require
from marlkit.runtime.precision import autocast

_HEAD_COUNT = 4
_MAX_RELATIVE_SCORE = 30.0  # exp() of it, and its square, are finite in float32
_ENTITY_WIDTH = 32


class AttentionPool(nn.Module):
    """Computes residual self-attention within each subset of the entities, and then their mean.

    The result depends on the subset's size, and on neither the entities' order nor those outside
    it. All subsets share one matrix of scores, so memory is O(E * (E + S)), not O(S * E * E).
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        require(
            width % _HEAD_COUNT == 0, f"width={width} must be a multiple of {_HEAD_COUNT} (heads)"
        )
        self.width = width
        self.norm = nn.LayerNorm(width)
        self.input_projection = nn.Linear(width, 3 * width)  # queries, keys and values
        self.output_projection = nn.Linear(width + 1, width)

    def forward(self, entities: Tensor, membership: Tensor) -> Tensor:
        """Map `entities` [R, E, W] and bool `membership` [R, S, E] to [R, S, W]."""
        with autocast(entities.device):
            return self._pool_subsets(entities, membership)

    def _pool_subsets(self, entities: Tensor, membership: Tensor) -> Tensor:
        subset_count, entity_count = membership.shape[1:]
        head_width = self.width // _HEAD_COUNT
        entities = self.norm(entities)
        heads = self.input_projection(entities).reshape(
            -1, entity_count, 3, _HEAD_COUNT, head_width
        )
        queries, keys, values = heads.permute(2, 0, 3, 1, 4).contiguous().unbind()

        # A softmax usually subtracts the maximum score, which differs between subsets. A query's
        # score for its own key is in every subset that contains the query.
        queries = queries * head_width**-0.5
        scores = queries @ keys.transpose(2, 3) - (queries * keys).sum(3, keepdim=True)
        # `hardtanh` is a clamp with a faster backward pass.
        exponentials = functional.hardtanh(scores, -_MAX_RELATIVE_SCORE, _MAX_RELATIVE_SCORE).exp()

        is_member = membership.to(entities.dtype)
        member_count = is_member.sum(2, keepdim=True)
        mean_weights = is_member / member_count.clamp(min=1)
        key_mask = is_member[:, None]
        # [R, heads, S, E]. Adding 1 for a query outside the subset avoids a division by zero.
        denominators = key_mask @ exponentials.transpose(2, 3) + (1 - key_mask)
        # The mean over queries is linear, so it is taken before the values and the projection.
        key_weights = (mean_weights[:, None] / denominators) @ exponentials * key_mask
        attended = (key_weights @ values).transpose(1, 2).reshape(-1, subset_count, self.width)
        residual = self.output_projection(torch.cat([attended, (1 + member_count).log()], 2))
        pooled: Tensor = mean_weights @ entities + residual
        return pooled


class EntityEncoder(nn.Module):
    """Maps an entity sensor's rows to features [R, width]. It ignores rows that are all zeros.

    Each entity is embedded together with `context_size` features of the observing agent, so that
    attention can select entities by their relation to it.
    """

    def __init__(self, sensor: EntitySensor, context_size: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(sensor.feature_size, _ENTITY_WIDTH)
        self.context_embedding = nn.Linear(context_size, _ENTITY_WIDTH) if context_size else None
        self.pool = AttentionPool(_ENTITY_WIDTH)
        self.projection = nn.Sequential(nn.Linear(_ENTITY_WIDTH, width), nn.LayerNorm(width))

    def forward(self, entities: Tensor, context: Tensor) -> Tensor:
        """`entities` is float32 [R, E, feature_size], and `context` is [R, context_size]."""
        is_present = entities.abs().sum(2) > 0
        embeddings = self.embedding(entities)
        if self.context_embedding:
            embeddings = embeddings + self.context_embedding(context)[:, None]
        pooled = self.pool(embeddings.relu(), is_present[:, None])
        features: Tensor = self.projection(pooled.flatten(1))
        return features


def count_attention_values(sensor: EntitySensor) -> int:
    """Return the number of queries, keys, values and scores in one row of an `EntityEncoder`."""
    return sensor.max_entities * (3 * _ENTITY_WIDTH + _HEAD_COUNT * sensor.max_entities)
