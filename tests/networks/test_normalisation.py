"""`RunningNormaliser` against numpy."""

import numpy as np
import pytest
import torch

from marlkit import RunningNormaliser


def sample_inputs(seed=0, shape=(6, 8, 3, 4)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def fit_normaliser(*batches, groups=(0, 0, 0)):
    normaliser = RunningNormaliser(batches[0].shape[-1], groups)
    for batch in batches:
        normaliser.update(batch)
    return normaliser


def test_statistics_equal_numpy_over_the_unmasked_samples_of_each_group():
    batches = [sample_inputs(seed) * (seed + 1) + 3 * seed for seed in range(3)]
    masks = [sample_inputs(seed + 10)[..., 0] > -0.5 for seed in range(3)]
    masks[0][..., 1] = False  # a group whose first update is empty
    normaliser = RunningNormaliser(4, groups=(0, 1, 0))
    for batch, mask in zip(batches, masks, strict=True):
        normaliser.update(batch.where(mask[..., None], 1e6), mask)

    inputs, mask = torch.cat(batches).double().numpy(), torch.cat(masks).numpy()
    for slot, group_slots in enumerate([[0, 2], [1], [0, 2]]):
        samples = inputs[:, :, group_slots][mask[:, :, group_slots]]
        assert normaliser.count[slot] == len(samples)
        np.testing.assert_allclose(normaliser.mean[slot], samples.mean(0), rtol=1e-5)
        np.testing.assert_allclose(normaliser.variance[slot], samples.var(0), rtol=1e-4)
        std = np.hypot(samples.std(0), 0.1 * np.ptp(samples, axis=0))
        expected = (inputs[0, :, slot] - samples.mean(0)) / std
        np.testing.assert_allclose(normaliser(batches[0][0])[:, slot], expected, atol=1e-4)


def test_a_large_mean_does_not_corrupt_the_variance():
    batches = [sample_inputs(seed) + 1e4 for seed in range(20)]
    samples = torch.cat(batches).double().flatten(0, 2).numpy()
    normaliser = fit_normaliser(*batches)
    np.testing.assert_allclose(normaliser.mean[0], samples.mean(0), atol=0.01)
    np.testing.assert_allclose(normaliser.variance[0], samples.var(0), rtol=0.01)


@pytest.mark.parametrize("scale", [100, 0.001])
def test_outputs_do_not_depend_on_the_scale_of_the_inputs(scale):
    inputs = sample_inputs() + 2
    inputs[..., 0] = 0.7  # a constant feature
    inputs[..., 1] = inputs[..., 1] > 4  # a rare binary feature
    expected = fit_normaliser(inputs)(inputs)
    actual = fit_normaliser(inputs * scale)(inputs * scale)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("constant_value", [0, 0.1, 12345.678])
def test_a_constant_feature_maps_to_zero(constant_value):
    inputs = torch.full((6, 8, 3, 1), float(constant_value))
    assert fit_normaliser(inputs, inputs)(inputs).abs().max() < 0.01


def test_a_rare_binary_feature_is_distinguished_and_bounded():
    inputs = torch.zeros(100, 50, 3, 1)
    inputs[0, 0, 0] = 1
    outputs = fit_normaliser(inputs)(inputs)
    assert outputs[0, 0, 0] == RunningNormaliser.limit
    assert outputs[1:].abs().max() < 0.01


def test_an_update_with_no_unmasked_sample_changes_nothing():
    inputs = sample_inputs().clamp(-4, 4)
    normaliser = RunningNormaliser(4, (0, 0, 0))
    normaliser.update(inputs, torch.zeros(inputs.shape[:-1], dtype=torch.bool))
    assert torch.equal(normaliser(inputs), inputs)


@pytest.mark.parametrize("mask_rows", [[[1, 0, 0, 1], [0, 0, 1, 1], [1, 0, 0, 1]], [[0] * 4] * 3])
def test_masked_features_are_unchanged_and_the_others_are_normalised(mask_rows):
    inputs, groups, mask = 20 * sample_inputs() + 7, (0, 1, 0), torch.tensor(mask_rows).bool()
    normaliser = RunningNormaliser(4, groups, mask)
    normaliser.update(inputs)
    expected = fit_normaliser(inputs, groups=groups)(9 * inputs).where(mask, 9 * inputs)
    torch.testing.assert_close(normaliser(9 * inputs), expected)
    scale, shift, limit = normaliser.get_transform()
    torch.testing.assert_close((9 * inputs * scale + shift).clamp(-limit, limit), expected)
