"""RWARE's simultaneous moves and collisions.

Each agent has a target cell, and its blocker is the agent that occupies that cell. Following the
blockers from any agent ends in a free cell or in a cycle. Of the chains that end in the same free
cell, only the longest moves; where equally long chains merge, the lower agent index has priority.
The agents of a cycle move if it has more than two agents.
"""

from marlkit_envs.rware_grid import DIRECTION, FORWARD, LOADED, NO_SHELF, OFFSETS, RwareData, X, Y
from marlkit_kernels.jit import Array, inlined

# The columns of `RwareData.moves` after the target cell's X and Y.
BLOCKER = 2  # an agent index or NO_AGENT; a stationary agent is its own blocker
CHAIN_LENGTH = 3  # the length of the longest chain of agents blocked by this agent
ACCEPTED = 4  # 1 if the agent moves
CARRIED_SHELF = 5  # the value of `shelves` that moves with the agent
MOVE_COLUMN_COUNT = 6
NO_AGENT = -1


@inlined
def move_agents(env: int, data: RwareData, actions: Array) -> None:
    """Apply the FORWARD entries of `actions`, int64 [N], to the agents and their shelves."""
    agents, shelves, moves = data.agents[env], data.shelves[env], data.moves[env]
    for agent in range(len(agents)):
        _select_target_cell(agents, shelves, agent, actions[agent], moves[agent])
    _compute_chain_lengths(moves)
    # Remove every moving shelf before writing any, since an agent may enter a vacated cell.
    for agent in range(len(agents)):
        moves[agent, ACCEPTED] = _is_move_accepted(moves, agent)
        if moves[agent, ACCEPTED] and agents[agent, LOADED]:
            moves[agent, CARRIED_SHELF] = shelves[agents[agent, Y], agents[agent, X]]
            shelves[agents[agent, Y], agents[agent, X]] = NO_SHELF
    for agent in range(len(agents)):
        if moves[agent, ACCEPTED]:
            agents[agent, X], agents[agent, Y] = moves[agent, X], moves[agent, Y]
            if agents[agent, LOADED]:
                shelves[agents[agent, Y], agents[agent, X]] = moves[agent, CARRIED_SHELF]


@inlined
def find_agent(agents: Array, x: int, y: int) -> int:
    """Return the index of the row of `agents` in cell (x, y), or NO_AGENT."""
    for agent in range(len(agents)):
        if agents[agent, X] == x and agents[agent, Y] == y:
            return agent
    return NO_AGENT


@inlined
def _select_target_cell(
    agents: Array, shelves: Array, agent: int, action: int, move: Array
) -> None:
    """Initialise `move`. Walls block every agent, and uncarried shelves block loaded agents."""
    move[X], move[Y] = agents[agent, X], agents[agent, Y]
    move[BLOCKER], move[CHAIN_LENGTH] = agent, 0
    x = move[X] + OFFSETS[agents[agent, DIRECTION], X]
    y = move[Y] + OFFSETS[agents[agent, DIRECTION], Y]
    if action == FORWARD and 0 <= x < shelves.shape[1] and 0 <= y < shelves.shape[0]:
        blocker = find_agent(agents, x, y)
        is_blocker_loaded = blocker != NO_AGENT and agents[blocker, LOADED] == 1
        if agents[agent, LOADED] == 0 or shelves[y, x] == NO_SHELF or is_blocker_loaded:
            move[X], move[Y], move[BLOCKER] = x, y, blocker


@inlined
def _compute_chain_lengths(moves: Array) -> None:
    """Write the CHAIN_LENGTH column, which is read only for chains that end in a free cell."""
    for agent in range(len(moves)):
        current_agent = agent
        for chain_length in range(1, len(moves)):
            blocker = moves[current_agent, BLOCKER]
            if blocker == NO_AGENT or moves[blocker, CHAIN_LENGTH] >= chain_length:
                break
            moves[blocker, CHAIN_LENGTH] = chain_length
            current_agent = blocker


@inlined
def _is_move_accepted(moves: Array, agent: int) -> bool:
    current_agent, has_priority = agent, True
    for chain_length in range(1, len(moves) + 1):
        blocker = moves[current_agent, BLOCKER]
        if blocker == agent:
            return chain_length > 2
        if blocker == current_agent:
            return False
        has_priority = has_priority and _has_priority(moves, current_agent)
        if blocker == NO_AGENT:
            return has_priority
        current_agent = blocker
    return False  # the chain ends in a cycle that does not contain `agent`


@inlined
def _has_priority(moves: Array, agent: int) -> bool:
    """Return whether `agent` has priority over all other agents with the same target cell."""
    for other_agent in range(len(moves)):
        if moves[other_agent, X] == moves[agent, X] and moves[other_agent, Y] == moves[agent, Y]:
            length_difference = moves[other_agent, CHAIN_LENGTH] - moves[agent, CHAIN_LENGTH]
            if length_difference > 0 or (length_difference == 0 and other_agent < agent):
                return False
    return True
