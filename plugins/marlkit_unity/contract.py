"""The tensor names of the ML-Agents ONNX model format."""

from marlkit import Role, TeamSpec

OBSERVATION = "obs_"  # followed by the sensor's index
MASKS = "action_masks"  # 1 means allowed
MEMORY_IN = "recurrent_in"
MEMORY_OUT = "recurrent_out"
ACTIONS = "discrete_actions"
DETERMINISTIC_ACTIONS = "deterministic_discrete_actions"
BRANCHES = "discrete_action_output_shape"
CONTINUOUS_ACTIONS = "continuous_actions"
DETERMINISTIC_CONTINUOUS_ACTIONS = "deterministic_continuous_actions"
CONTINUOUS_SIZE = "continuous_action_output_shape"
MEMORY_SIZE = "memory_size"
VERSION = "version_number"

# Files from before ML-Agents 2.0 concatenate their vectors, and output log-probabilities.
LEGACY_OBSERVATION = "vector_observation"
LEGACY_IMAGE = "visual_observation_"  # followed by the image's index
LEGACY_ACTIONS = "action"

# Tensors inside marlkit's own exports.
LOGITS = "marlkit_scores"  # the output layer, which must compute in float32
# The recurrent state concatenates these two; either may be absent. SAMPLED_ACTION is a one-hot for
# each head, then the continuous action. A caller that samples outside the graph must replace it
# with the action that it executed.
CELL_MEMORY = "marlkit_cell_memory"
SAMPLED_ACTION = "marlkit_drawn_one_hot"
INTERNAL_TENSORS = (LOGITS, CELL_MEMORY, SAMPLED_ACTION)


def get_head_sizes(team: TeamSpec, role: Role) -> tuple[int, ...]:
    """Return the size of each of `role`'s categorical distributions, without `team`'s padding."""
    return TeamSpec((role,), per_branch=team.per_branch).head_sizes


def get_head_columns(team: TeamSpec, role: Role) -> list[int]:
    """Return the indices of those distributions' actions on `team`'s action axis."""
    return team.get_action_columns(role)[: sum(get_head_sizes(team, role))]


def get_numbered_name(team: TeamSpec, slot: int) -> str:
    """Return the file stem for a single slot, such as Striker_0 for the first striker."""
    role_name = team.roles[slot].name
    index = sum(role.name.casefold() == role_name.casefold() for role in team.roles[:slot])
    return f"{role_name}_{index}"
