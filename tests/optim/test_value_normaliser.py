import pytest
import torch

from marlkit import ValueNormaliser

CPU = torch.device("cpu")


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e4])
def test_returns_are_standardised_at_any_scale_once_committed(scale):
    normaliser = ValueNormaliser(True, CPU)
    returns, mask = scale * torch.tensor([1.0, 5.0, 900.0]), torch.tensor([True, True, False])
    normaliser.record_returns(returns, mask)
    assert normaliser.normalise(returns).equal(returns)
    normaliser.commit_returns()
    assert normaliser.normalise(returns[:2]).tolist() == pytest.approx([-1, 1], abs=1e-5)
    assert normaliser.denormalise(torch.tensor(2.0)).item() == pytest.approx(7 * scale)


def test_constant_returns_normalise_to_zero_after_load_state_dict():
    normaliser, restored_normaliser = ValueNormaliser(True, CPU), ValueNormaliser(True, CPU)
    normaliser.record_returns(torch.full((4,), 3.0), torch.ones(4, dtype=torch.bool))
    normaliser.commit_returns()
    restored_normaliser.load_state_dict(normaliser.state_dict())
    assert restored_normaliser.normalise(torch.tensor(3.0)).item() == 0
    assert restored_normaliser.denormalise(torch.tensor(0.0)).item() == 3
