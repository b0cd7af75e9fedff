"""`marlkit.make_learner`: a learner with the command line's settings, for `marlkit.train`."""

from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException

from marlkit.commands.building import build_learner
from marlkit.commands.configs import compose_config
from marlkit.errors import MarlkitError
from marlkit.interfaces import Env, Learner


def make_learner(env: Env, *overrides: str) -> Learner:
    """Build the learner, network, critic and exploration that the command line would, for `env`.

    `overrides` are command-line arguments, such as "learner=mappo", "network.width=128" or
    "seed=3". `team`, `seed`, `init` and `device` apply too; the run's other settings do not.
    """
    global_hydra = GlobalHydra.instance()
    caller_hydra, global_hydra.hydra = global_hydra.hydra, None  # the caller may use Hydra too
    try:
        config = compose_config(list(overrides))
    except HydraException as error:
        raise MarlkitError(str(error)) from error
    finally:
        GlobalHydra.instance().hydra = caller_hydra
    learner = build_learner(config, env, config.seed, config.init)
    learner.has_default_seed = learner.network.has_default_seed = config.seed == 0
    return learner
