"""Conversion between Unity's action branches and marlkit's flat action index."""

import numpy as np
from numpy.typing import NDArray


def build_choice_table(branches: tuple[int, ...]) -> NDArray[np.int32]:
    """Return int32 [A, branches]: each flat action's choice in each branch."""
    return np.array(list(np.ndindex(branches)), dtype=np.int32)


def build_choice_matrix(branches: tuple[int, ...]) -> NDArray[np.float32]:
    """Return float32 [sum(branches), A]: 1 where an action includes a choice, in mask order."""
    choices = build_choice_table(branches).T
    branch_matrices = [
        np.arange(branch_size)[:, None] == branch_choices
        for branch_size, branch_choices in zip(branches, choices, strict=True)
    ]
    return np.concatenate(branch_matrices).astype(np.float32)
