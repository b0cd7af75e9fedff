"""Contract checks for implementations of marlkit's interfaces. Each raises `ContractError`.

def test_my_env():
    check_env(MyEnv)
"""

from marlkit.testing.assertions import ContractError
from marlkit.testing.critics import check_critic
from marlkit.testing.cue_game import CueGame
from marlkit.testing.envs import check_env
from marlkit.testing.explorations import check_exploration
from marlkit.testing.learners import check_learner
from marlkit.testing.networks import check_network

__all__ = [
    "ContractError",
    "CueGame",
    "check_critic",
    "check_env",
    "check_exploration",
    "check_learner",
    "check_network",
]
