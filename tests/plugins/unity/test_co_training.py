"""Both behaviors of a scene train at once through the socket."""

from functools import partial

import marlkit
from marlkit.state import states_equal
from marlkit_coma.learner import Coma
from marlkit_exploration.epsilon import EpsilonFloor
from marlkit_opponents.co_train import CoTrain
from training.small_runs import SETTINGS
from unity.soccer_scene import simulate_soccer


def test_strikers_and_goalie_are_co_trained(connect_editor, tmp_path):
    scene = partial(simulate_soccer, game="strikers_vs_goalie", fields=2, max_steps=3)
    env, _ = connect_editor(scene)
    learners = [Coma(team, marlkit.Network(team, width=8), EpsilonFloor()) for team in env.teams]
    opponent = CoTrain(env, learners[1])
    summary = marlkit.train(env, learners[0], opponent, folder=tmp_path, steps=20, **SETTINGS)
    assert summary["evaluation"]["return"] < 0 < summary["opponent_evaluation"]["return"]
    for team_index, behavior_name in enumerate(["Striker", "Goalie"]):
        network = marlkit.load_network(tmp_path, team_index=team_index)
        assert network.team.roles[0].name == behavior_name
        initial_network = marlkit.Network(network.team, width=8)
        assert not states_equal(list(network.parameters()), list(initial_network.parameters()))
