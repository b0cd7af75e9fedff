"""The preconditioner that turns Adam into SOAP (Vyas et al., arXiv 2409.11321).

Adam's preconditioner is diagonal, so it ignores correlations between gradient entries. SOAP runs
Adam in the eigenbasis of the gradient's covariance, where the entries are decorrelated.
"""

from typing import ClassVar

import torch
from torch import Tensor

from marlkit.state import Stateful

_MAX_AXIS_SIZE = 512  # longer axes are not rotated: the eigendecomposition would dominate
_REFRESH_INTERVAL = 20  # gradient steps
_EARLY_REFRESH_STEPS = (2, 5, 10)


def _multiply_axis(axis: int, values: Tensor, matrix: Tensor) -> Tensor:
    """Multiply axis 0 or 1 of the matrix `values` by `matrix`."""
    return values @ matrix if axis else matrix.T @ values


class Eigenbasis(Stateful):
    """The running covariance of one weight matrix's gradient along each axis, and its eigenvectors.

    For a parameter that is not a matrix, the projection is the identity.
    """

    saved = ("covariances", "eigenvectors", "checked_step")
    previous_keys: ClassVar[dict[str, str]] = {"eigenvectors": "vectors", "checked_step": "steps"}

    def __init__(self, weight: Tensor, beta: float) -> None:
        shape = weight.shape if weight.dim() == 2 else ()
        self.axes = [axis for axis, axis_size in enumerate(shape) if axis_size <= _MAX_AXIS_SIZE]
        self.eigenvectors = [torch.eye(shape[axis], device=weight.device) for axis in self.axes]
        self.covariances = [torch.zeros_like(vectors) for vectors in self.eigenvectors]
        self.beta = beta
        self.checked_step = 0  # the gradient step count at the latest `refresh_if_due`

    def project(self, values: Tensor) -> Tensor:
        for axis, vectors in zip(self.axes, self.eigenvectors, strict=True):
            values = _multiply_axis(axis, values, vectors)
        return values

    def project_back(self, values: Tensor) -> Tensor:
        for axis, vectors in zip(self.axes, self.eigenvectors, strict=True):
            values = _multiply_axis(axis, values, vectors.T)
        return values

    def update_covariances(self, gradient: Tensor) -> None:
        for axis, covariance in zip(self.axes, self.covariances, strict=True):
            samples = gradient if axis else gradient.T
            covariance.addmm_(samples.T, samples, beta=self.beta, alpha=1 - self.beta)

    def refresh_if_due(self, step_count: int, exp_avg: Tensor, exp_avg_sq: Tensor) -> None:
        """Recompute the eigenvectors if a refresh step has passed, and rotate Adam's moments."""
        new_steps = range(self.checked_step + 1, step_count + 1)
        self.checked_step = step_count
        if not any(
            step % _REFRESH_INTERVAL == 0 or step in _EARLY_REFRESH_STEPS for step in new_steps
        ):
            return
        for axis, covariance, vectors in zip(
            self.axes, self.covariances, self.eigenvectors, strict=True
        ):
            # In float32 the solver can fail on a covariance of low rank.
            new_vectors = torch.linalg.eigh(covariance.cpu().double()).eigenvectors.to(vectors)
            rotation = vectors.T @ new_vectors
            exp_avg.copy_(_multiply_axis(axis, exp_avg, rotation))
            exp_avg_sq.copy_(_multiply_axis(axis, exp_avg_sq, rotation.square()))
            vectors.copy_(new_vectors)
