"""The encoders of images and entities."""

import pytest
import torch
from torch import nn

from marlkit import (
    AttentionPool,
    Dense,
    EntitySensor,
    Head,
    ImageSensor,
    MarlkitError,
    Optimiser,
    Role,
    SensorEncoder,
    get_vector_mask,
    seeded,
)
from marlkit.networks.convolution import ImageEncoder
from marlkit.runtime.precision import use_precision
from sensor_envs import BOARD, ENTITIES


@pytest.fixture(autouse=True)
def seed_torch():
    with seeded(0, "test"):
        yield


def make_role(*sensors):
    return Role("player", sensors, (2,))


@pytest.mark.parametrize(
    "shape",
    [
        (3, 84, 84),
        (3, 64, 84),
        (5, 40, 40),
        (6, 20, 20),
        (6, 9, 8),
        (1, 457, 121),
        (2, 1, 11),
        (1, 1, 1),
    ],
)
def test_every_pixel_affects_an_encoder_of_bounded_size(shape):
    encoder = ImageEncoder(ImageSensor(*shape), width=8)
    images = torch.rand(8, *shape, requires_grad=True)
    (gradient,) = torch.autograd.grad(encoder(images)[:, 0].sum(), images)
    assert gradient.abs().sum(0).all()
    assert encoder.weight().shape[1] <= 32 * 10 * 10


def test_a_camera_gets_the_standard_two_convolutions():
    convolutions = ImageEncoder(ImageSensor(3, 84, 84), width=8).convolutions
    assert [(*layer.weight().shape, *layer.stride) for layer in convolutions] == [
        (16, 3, 8, 8, 4, 4),
        (32, 16, 4, 4, 2, 2),
    ]


def test_the_default_learning_rate_finds_one_dark_cell_on_a_bright_board():
    network = nn.Sequential(ImageEncoder(BOARD, 64), Dense(64, 64, "relu"), Head(64, 8))
    optimiser = Optimiser(network, "actor", learning_rate=6e-3)
    images = (0.8 - 0.8 * torch.eye(3 * 9 * 8)).view(-1, 3, 9, 8)
    columns = torch.arange(len(images)) % 8
    for step in range(40):
        optimiser.minimise(nn.functional.cross_entropy(network(images), columns), step)
    assert (network(images).argmax(-1) == columns).float().mean() > 0.9


def test_pooling_a_subset_equals_torchs_attention_on_that_subset_alone():
    pool, attention = AttentionPool(8), nn.MultiheadAttention(8, 4)
    nn.init.normal_(pool.input_projection.weight, std=0.5)  # far from uniform attention
    attention.in_proj_weight = pool.input_projection.weight
    attention.in_proj_bias = pool.input_projection.bias
    attention.out_proj.weight.data = pool.output_projection.weight.data[:, :-1]
    attention.out_proj.bias = pool.output_projection.bias
    entities = torch.randn(1, 5, 8, requires_grad=True)
    membership = torch.tensor([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0]]).bool()

    def pool_subset(is_member):
        members = pool.norm(entities[0, is_member])
        count_term = pool.output_projection.weight[:, -1] * is_member.sum().log1p()
        return (members + attention(members, members, members)[0]).mean(0) + count_term

    actual, expected = (
        pool(entities, membership[None])[0],
        torch.stack([*map(pool_subset, membership)]),
    )
    torch.testing.assert_close(actual, expected)
    actual_gradient, expected_gradient = (
        torch.autograd.grad(outputs.square().sum(), entities) for outputs in (actual, expected)
    )
    torch.testing.assert_close(actual_gradient, expected_gradient, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_empty_subsets_and_extreme_scores_give_finite_gradients(precision):
    pool = AttentionPool(8)
    nn.init.normal_(pool.input_projection.weight, std=100)
    membership = torch.rand(16, 3, 5) < torch.tensor([0, 0.3, 1])[:, None]
    with use_precision(precision):
        outputs = pool(torch.randn(16, 5, 8), membership)
    gradients = torch.autograd.grad(outputs.sum(), list(pool.parameters()))
    assert all(tensor.isfinite().all() for tensor in (outputs, *gradients))


def test_a_width_that_the_heads_do_not_divide_is_refused():
    with pytest.raises(MarlkitError, match="width=10 must be a multiple of 4"):
        AttentionPool(10)


def test_the_order_and_the_padding_of_entities_have_no_effect():
    encoder = SensorEncoder([make_role(EntitySensor(3, 2))], 8)
    padded_encoder = SensorEncoder([make_role(EntitySensor(7, 2))], 8)
    padded_encoder.load_state_dict(encoder.state_dict())
    entities, padded_entities = torch.randn(6, 1, 3, 2), torch.zeros(6, 1, 7, 2)
    entities[0, 0, 0] = torch.tensor([1, -1])  # present, although its features sum to zero
    padded_entities[:, :, [5, 0, 3]] = entities
    expected = encoder(entities.flatten(-2))
    torch.testing.assert_close(padded_encoder(padded_entities.flatten(-2)), expected)
    entities[:, :, 0] = 0
    assert ((encoder(entities.flatten(-2)) - expected).abs().amax(-1) > 1e-3).all()


def test_each_slot_is_encoded_by_its_own_sensors_and_equal_sensors_share_weights():
    mixed_role, vector_role = make_role(2, BOARD, ENTITIES, 1), make_role(5)
    encoder = SensorEncoder([mixed_role, vector_role, mixed_role], 8)
    obs = torch.rand(4, 2, 3, mixed_role.obs_size)
    features = encoder(obs)
    assert features.shape == (4, 2, 3, 3 + 8 + 8)
    assert features[..., 1, :].equal(nn.functional.pad(obs[..., 1, :5], (0, 14)))
    assert features[..., ::2, :3].equal(obs[..., ::2, [0, 1, -1]])
    for slot in (0, 2):
        expected = encoder.get_role_encoder(0)(obs[..., slot, :].flatten(0, 1))
        torch.testing.assert_close(features[..., slot, :].flatten(0, 1), expected)


def test_vectors_need_no_weights_and_are_not_copied():
    encoder, obs = SensorEncoder([make_role(2, 3), make_role(4)], 8), torch.rand(2, 5)
    assert encoder(obs) is obs and encoder.output_size == 5 and not encoder.state_dict()


def test_bf16_approximates_fp32_and_keeps_the_vectors_exact():
    role = make_role(2, BOARD, ENTITIES)
    encoder, obs = SensorEncoder([role], 8), torch.rand(4, 1, role.obs_size)
    with use_precision("bf16"):
        features = encoder(obs)
    assert features[..., :2].equal(obs[..., :2]) and not features.equal(encoder(obs))
    torch.testing.assert_close(features, encoder(obs), atol=0.1, rtol=0)


def test_the_vector_mask_excludes_each_roles_images_and_entities():
    roles = [make_role(1, ImageSensor(1, 1, 2), 1), make_role(EntitySensor(1, 1), 1)]
    assert get_vector_mask(roles).int().tolist() == [[1, 0, 0, 1], [0, 1, 1, 1]]
