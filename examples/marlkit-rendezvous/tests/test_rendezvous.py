from functools import partial

from marlkit_rendezvous.critic import PooledValue
from marlkit_rendezvous.encoder import AttentionEncoder
from marlkit_rendezvous.env import Rendezvous
from marlkit_rendezvous.exploration import Cooling
from marlkit_rendezvous.learner import A2C

from marlkit import Network
from marlkit.testing import check_critic, check_env, check_exploration, check_learner, check_network


def test_the_env_satisfies_its_contract():
    check_env(Rendezvous)


def test_the_critic_satisfies_its_contract():
    check_critic(PooledValue)


def test_the_encoder_satisfies_its_contract():
    check_network(partial(Network, encoder=AttentionEncoder))


def test_the_exploration_satisfies_its_contract():
    check_exploration(Cooling())


def test_the_learner_satisfies_its_contract():
    check_learner(partial(A2C, critic=PooledValue), Cooling())
