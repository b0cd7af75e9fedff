import numpy as np
import pytest
import torch

from marlkit import MarlkitError
from marlkit_soccer.drawing import HEADER
from marlkit_soccer.env import Soccer


def test_render_draws_the_indexed_game_without_side_effects(game):
    env = Soccer(20, game)
    env.reset(0)
    initial_obs = env.observe()[1].obs.clone()
    frame = env.render(17, unknown_option=True)
    assert (frame.dtype, frame.shape[1:], len(frame) % 2) == (np.uint8, (640, 3), 0)
    assert (frame != env.render(1)).any()
    assert (frame != env.render(17, rays=True, team=1)).any()
    assert (frame == env.render(17)).all()
    assert env.observe()[1].obs.equal(initial_obs)


@pytest.mark.parametrize(("team", "credit", "expected_channel"), [(0, 1.0, 1), (1, -1.0, 0)])
def test_credit_is_a_green_or_red_halo_on_that_team(make_scenario, team, credit, expected_channel):
    env = make_scenario("unity_soccer").env
    pixel_difference = (
        env.render(credit=torch.tensor([credit, 0, 0]), team=team).astype(int) - env.render()
    )
    assert pixel_difference.sum((0, 1)).argmax() == expected_channel
    assert (pixel_difference.any((0, 2)).nonzero()[0] // 320 == team).all()


def test_the_score_persists_across_episodes(make_scenario):
    scenario = make_scenario("unity_soccer")
    initial_header = scenario.env.render()[:HEADER]
    scenario.set_body(0, 13.9, 0, velocity=(10, 0))
    scenario.step(repeat=2)
    assert scenario.blue.first
    assert (scenario.env.render()[:HEADER] != initial_header).any()


@pytest.mark.parametrize("options", [{"index": 1}, {"team": 2}, {"credit": [1]}])
def test_an_invalid_option_is_named_in_the_error(make_scenario, options):
    with pytest.raises(MarlkitError, match=next(iter(options))):
        make_scenario("unity_soccer").env.render(**options)
