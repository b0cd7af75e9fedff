import copy

import pytest
import torch
from torch import nn

from marlkit import MarlkitError, Optimiser, TargetNetwork, seeded


def test_the_optimiser_equals_torchs_adam_with_clipping_and_linear_decay():
    with seeded(0, "test"):
        model, inputs = (
            nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)),
            torch.randn(9, 3),
        )
    reference_model = copy.deepcopy(model)
    optimiser = Optimiser(model, "actor", 0.01, max_grad_norm=2.0, decay_steps=10, decay_to=0.5)
    reference_optimiser = torch.optim.Adam(reference_model.parameters())
    for step, loss_scale in enumerate([100.0, 0.01, 1.0, 30.0]):
        metrics = optimiser.minimise(loss_scale * model(inputs).square().mean(), step)
        reference_optimiser.zero_grad()
        (loss_scale * reference_model(inputs).square().mean()).backward()
        gradient_norm = nn.utils.clip_grad_norm_(reference_model.parameters(), 2.0)
        reference_optimiser.param_groups[0]["lr"] = 0.01 - 0.0005 * step
        reference_optimiser.step()
        assert metrics["actor_grad_norm"].item() == pytest.approx(gradient_norm.item(), rel=1e-3)
    torch.testing.assert_close(
        model.state_dict(), reference_model.state_dict(), atol=1e-5, rtol=1e-4
    )
    assert optimiser.get_learning_rate(1000) == 0.005


def test_a_nan_gradient_raises_before_the_weights_change():
    layer = nn.Linear(1, 1)
    with pytest.raises(MarlkitError, match="critic's gradient is not finite at step 1,000"):
        Optimiser(layer, "critic", 0.1).minimise(layer.bias.sum() * torch.nan, 1000)
    assert layer.bias.isfinite().all()


@pytest.mark.parametrize(
    ("update_interval", "update_rate", "expected_biases"),
    [(2, 1.0, [0, 1, 1]), (1, 0.5, [0.5, 0.75, 0.875])],
)
def test_a_target_network_takes_hard_or_soft_updates(update_interval, update_rate, expected_biases):
    source_layer = nn.Linear(1, 1)
    source_layer.bias.data.zero_()
    target_network = TargetNetwork(source_layer, update_interval, update_rate)
    source_layer.bias.data.fill_(1)
    actual_biases = []
    for _ in expected_biases:
        target_network.update_weights()
        actual_biases.append(target_network.module.bias.item())
    assert actual_biases == expected_biases
