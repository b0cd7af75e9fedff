"""OmegaConf resolvers that marlkit's YAML files use."""

import os
import re
from typing import Any

from omegaconf import DictConfig, OmegaConf

MAX_JOB_NAME_LENGTH = 100
_MIN_NUM_ENVS = 4
_MIN_ROLLOUT_COUNT = 100
_DEFAULT_CHUNK_LENGTH = 16


def fit_num_envs(maximum: int, *, _root_: DictConfig) -> int:
    """`${fit_num_envs:MAXIMUM}`: a batch size for which the `steps` budget covers 100 rollouts.

    Returns `maximum` if `steps` is null. Otherwise returns the largest such power of two, clamped
    to [4, maximum]. Under torchrun the result is at least the number of processes.
    """
    try:
        chunk_length = float(_root_.get("chunk_length") or _DEFAULT_CHUNK_LENGTH)
        num_envs_limit = int(float(_root_.get("steps")) / chunk_length / _MIN_ROLLOUT_COUNT)
    except TypeError, ValueError, ArithmeticError:  # null, or a value that RunSettings rejects
        num_envs_limit = maximum
    else:
        num_envs_limit = 1 << (max(num_envs_limit, _MIN_NUM_ENVS).bit_length() - 1)
    return max(min(num_envs_limit, maximum), int(os.environ.get("WORLD_SIZE", 1)))


def get_job_overrides(hydra_config: DictConfig) -> str:
    """Return `hydra.job.override_dirname` unresolved, since it may contain `${oc.env:...}`."""
    job_config: Any = OmegaConf.to_container(hydra_config.job, resolve=False)
    return str(job_config["override_dirname"])


def make_job_name(*, _root_: DictConfig) -> str:
    """`${job_name:}`: a sweep job's overrides, as a name that is valid on every file system."""
    job_name = re.sub(r"[^\w=,.+-]+", "_", get_job_overrides(_root_.hydra))
    return job_name[:MAX_JOB_NAME_LENGTH].strip("._")


def register_resolvers() -> None:
    """Register the resolvers. Hydra's launchers copy them to their worker processes."""
    OmegaConf.register_new_resolver("fit_num_envs", fit_num_envs, replace=True)
    OmegaConf.register_new_resolver("job_name", make_job_name, replace=True)
