import copy

import pytest
import torch
from torch import nn

from marlkit import Optimiser


def make_regression(input_size=6, output_size=4, condition_number=10.0):
    """Return a zero-initialised layer, and a quadratic loss ill-conditioned along rotated axes."""
    generator = torch.Generator().manual_seed(0)

    def make_scaling_matrix(dimension):
        rotation_matrix = torch.linalg.qr(torch.randn(dimension, dimension, generator=generator)).Q
        return (
            rotation_matrix
            * condition_number ** -torch.linspace(0, 1, dimension)
            @ rotation_matrix.T
        )

    right_scaling, left_scaling = make_scaling_matrix(input_size), make_scaling_matrix(output_size)
    optimal_weight = torch.randn(output_size, input_size, generator=generator)
    layer = nn.Linear(input_size, output_size)
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    return (
        layer,
        lambda module: (
            (left_scaling @ (module.weight - optimal_weight) @ right_scaling).square().sum()
        ),
    )


def test_soap_equals_a_reference_adam_in_the_eigenbasis():
    """The reference keeps the first moment unrotated, and uses flat float64 vectors."""
    layer = nn.Linear(4, 3, bias=False)
    optimiser = Optimiser(layer, "q", 0.1, max_grad_norm=1e9, method="soap")
    generator = torch.Generator().manual_seed(0)
    expected_weights = layer.weight.detach().flatten().double()
    first_moment, second_moment = torch.zeros(2, 12).double()
    left_covariance, right_covariance, basis = (
        torch.zeros(3, 3).double(),
        torch.zeros(4, 4).double(),
        torch.eye(12),
    )
    basis = basis.double()
    for step_number in range(1, 46):
        gradient_matrix = torch.randn(3, 4, generator=generator).double()
        gradient = gradient_matrix.flatten()
        optimiser.apply_gradient(gradient.float(), 0)

        first_moment = 0.9 * first_moment + 0.1 * gradient
        second_moment = 0.99 * second_moment + 0.01 * (basis.T @ gradient) ** 2
        denominator = (second_moment / (1 - 0.99**step_number)).sqrt() + 1e-8
        expected_weights = expected_weights - 0.1 * basis @ (
            basis.T @ first_moment / (1 - 0.9**step_number) / denominator
        )
        left_covariance, right_covariance = (
            0.99 * left_covariance + gradient_matrix @ gradient_matrix.T,
            0.99 * right_covariance + gradient_matrix.T @ gradient_matrix,
        )
        if step_number in (2, 5, 10, 20, 40):
            eigenvector_matrices = (
                torch.linalg.eigh(covariance).eigenvectors.contiguous()
                for covariance in (left_covariance, right_covariance)
            )
            new_basis = torch.kron(*eigenvector_matrices)
            second_moment, basis = (new_basis.T @ basis) ** 2 @ second_moment, new_basis
    torch.testing.assert_close(layer.weight.flatten().double(), expected_weights, atol=1e-4, rtol=0)


def test_soap_solves_an_ill_conditioned_problem_that_adam_does_not():
    losses = {}
    for method in ("adam", "soap"):
        layer, compute_loss = make_regression()
        optimiser = Optimiser(layer, "q", 0.1, decay_steps=600, method=method)
        for step in range(600):
            optimiser.minimise(compute_loss(layer), step)
        losses[method] = compute_loss(layer).item()
    assert losses["soap"] < losses["adam"] / 10


@pytest.mark.parametrize("input_size", [6, 513])
def test_soap_resumes_bit_for_bit(input_size):
    layer, compute_loss = make_regression(input_size)
    optimiser = Optimiser(layer, "q", 0.1, method="soap")
    for step in range(13):
        optimiser.minimise(compute_loss(layer), step)
    layer_copy = copy.deepcopy(layer)
    resumed_optimiser = Optimiser(layer_copy, "q", 0.1, method="soap")
    resumed_optimiser.load_state_dict(optimiser.state_dict())
    for step in range(13, 30):
        optimiser.minimise(compute_loss(layer), step)
        resumed_optimiser.minimise(compute_loss(layer_copy), step)
    assert torch.equal(layer.weight, layer_copy.weight) and layer.weight.any()


def test_soap_does_not_change_weights_that_have_no_gradient():
    layer = nn.Linear(3, 2)
    initial_state = copy.deepcopy(layer.state_dict())
    optimiser = Optimiser(layer, "q", 0.1, method="soap")
    for step in range(21):
        optimiser.apply_gradient(torch.zeros(8), step)
    torch.testing.assert_close(layer.state_dict(), initial_state, atol=0, rtol=0)


def test_a_deferred_refresh_happens_once_for_the_steps_since_the_previous_refresh():
    layer, compute_loss = make_regression()
    optimiser = Optimiser(layer, "q", 0.1, method="soap")
    optimiser.defers_refresh = True
    basis, basis_changed_flags = optimiser.bases[0], []
    for step_count in (11, 8, 2):  # a refresh is due at steps 2, 5, 10 and 20
        previous_eigenvectors = basis.eigenvectors[0].clone()
        for _ in range(step_count):
            optimiser.minimise(compute_loss(layer), 0)
        assert basis.eigenvectors[0].equal(previous_eigenvectors)
        optimiser.refresh_bases()
        basis_changed_flags.append(not basis.eigenvectors[0].equal(previous_eigenvectors))
    assert basis_changed_flags == [True, False, True]
