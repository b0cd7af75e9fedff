"""SMAX and RWARE from the command line."""

import json

import pytest
from PIL import Image

from runs import MINIMAL_RUN


@pytest.mark.parametrize(
    ("overrides", "statistic_name"),
    [(["env=smax", "env.map=3m"], "win"), (["env=rware", "env.agents=2"], "team_return")],
)
def test_a_trained_run_can_be_evaluated_and_watched(marlkit, tmp_path, overrides, statistic_name):
    size_overrides = "env.max_steps=10", "num_envs=4", "steps=200", "network.width=8"
    marlkit(*overrides, *size_overrides, *MINIMAL_RUN, "hydra.run.dir=run")
    assert statistic_name in json.loads(marlkit("evaluate", "run", "episodes=2", "--json"))
    marlkit("watch", "run", "steps=5", "--out", "episode.gif")
    with Image.open(tmp_path / "episode.gif") as video:
        assert video.n_frames == 5
