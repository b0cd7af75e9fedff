"""Conversion of format-1 checkpoints, which stored the simulator's memory in blocks of 16 games."""

from typing import Any

from torch import Tensor

_BLOCK_SIZE = 16
_BODY_COLUMNS: dict[str, int | slice] = {
    "position": slice(0, 2),
    "velocity": slice(2, 4),
    "spin": 4,
    "heading": slice(5, 7),
    "previous_ball_contact": slice(14, 16),
}
_MATCH_COLUMNS: dict[str, int | slice] = {"ticks": 0, "goal": 1, "score": slice(2, 4)}


def convert_format_1(state: dict[str, Any], num_envs: int) -> dict[str, Any]:
    """Return `state` in the format of `Soccer.state_dict`, without the padding games."""

    def split_fields(blocks: Tensor, columns: dict[str, int | slice]) -> dict[str, Tensor]:
        game_rows = blocks.unflatten(-1, (-1, _BLOCK_SIZE)).movedim(-1, 1).flatten(0, 1)
        return {
            field_name: game_rows[:num_envs, ..., index] for field_name, index in columns.items()
        }

    return {
        "world": {
            **split_fields(state["_body_numbers"], _BODY_COLUMNS),
            **split_fields(state["_match_numbers"], _MATCH_COLUMNS),
            "rng_states": state["_random"][:num_envs, None],
        },
        "views": [
            {field_name: field[:num_envs] for field_name, field in state[team].items()}
            for team in ("_blue", "_purple")
        ],
    }
