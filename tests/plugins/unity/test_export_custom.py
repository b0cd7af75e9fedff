"""Export of custom encoders and `Network` subclasses: exact, or refused by name."""

import pytest
from torch import nn

from marlkit import Dense, MarlkitError, Network
from marlkit_unity.export import export_network
from unity.onnx_runtime import TEAM, assert_matches_network, make_random_network

FILE_STEMS = ["Striker", "Goalie", "Striker"]


class MlpEncoder(nn.Module):
    def __init__(self, obs_size, width):
        super().__init__()
        self.layers = nn.Sequential(
            Dense(obs_size, width, "tanh"),
            nn.LayerNorm(width),
            nn.Dropout(0.5),
            nn.GELU(),
            nn.Linear(width, width),
        )

    def forward(self, inputs):
        return self.layers(inputs)


class AttentionEncoder(nn.Module):
    def __init__(self, obs_size, width):
        super().__init__()
        self.embedding = nn.Linear(obs_size, 3 * width)
        self.attention = nn.TransformerEncoderLayer(width, 2, width, batch_first=True)

    def forward(self, inputs):
        return self.attention(self.embedding(inputs).unflatten(-1, (3, -1))).mean(1)


class ConvolutionEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 3, 3, padding=1), nn.MaxPool2d(2), nn.Flatten())

    def forward(self, inputs):
        return self.layers(inputs.reshape(-1, 1, 2, 4))


class BranchingEncoder(MlpEncoder):
    def forward(self, inputs):
        return self.layers(inputs / 100 if inputs.max() > 50 else inputs)


class CumulativeEncoder(MlpEncoder):
    def forward(self, inputs):
        return self.layers(inputs.cumsum(-1))


class BatchCentringEncoder(MlpEncoder):
    def forward(self, inputs):
        return self.layers(inputs - inputs.mean(0))


class ClampingNetwork(Network):
    def step(self, obs, previous_action, memory):
        return super().step(obs.clamp(max=50), previous_action, memory)


class NarrowNetwork(Network):
    def __init__(self, team):
        super().__init__(team, width=4)


@pytest.mark.parametrize("encoder", [MlpEncoder, AttentionEncoder, ConvolutionEncoder])
def test_a_custom_encoder_matches_its_network_in_both_runtimes(tmp_path, encoder):
    network = make_random_network(encoder=encoder, normalise_observations=True)
    export_network(network, tmp_path)
    assert_matches_network(tmp_path, FILE_STEMS, network)


@pytest.mark.parametrize(
    ("encoder", "error_pattern"),
    [
        (BranchingEncoder, "reads a tensor's value"),
        (CumulativeEncoder, "operator CumSum"),
        (BatchCentringEncoder, "scores differ"),
    ],
)
def test_an_encoder_that_cannot_be_exported_is_refused_by_name(tmp_path, encoder, error_pattern):
    with pytest.raises(MarlkitError, match=f"{encoder.__name__}.*{error_pattern}"):
        export_network(make_random_network(encoder=encoder), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_subclass_is_exported_unless_it_overrides_a_method(tmp_path):
    with pytest.raises(MarlkitError, match=r"ClampingNetwork.*overrides step"):
        export_network(ClampingNetwork(TEAM), tmp_path)
    network = NarrowNetwork(TEAM).requires_grad_(False)
    export_network(network, tmp_path)
    assert_matches_network(tmp_path, FILE_STEMS, network)
