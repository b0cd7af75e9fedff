"""Training on a GPU, with the CPU as the reference."""

import pytest
import torch

from marlkit import load_network
from marlkit.state import states_equal
from marlkit.storage.checkpoints import format_step_name
from marlkit.storage.run_directory import read_summary
from runs import LEARNERS, SELF_PLAY, read_trainer_state

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def load_weight_vector(run_directory):
    return torch.nn.utils.parameters_to_vector(load_network(run_directory).parameters()).detach()


@pytest.mark.parametrize("learner_name", LEARNERS)
def test_gpu_weight_updates_match_the_cpu(marlkit, tmp_path, learner_name):
    overrides = [*LEARNERS[learner_name], *SELF_PLAY, "precision=fp32", "overlap=false"]
    overrides.append("learner.optimiser=adam")  # SOAP's eigenbases are not unique
    marlkit(*overrides, "steps=300", "device=cpu", "hydra.run.dir=cpu")
    marlkit(*overrides, "steps=300", "device=auto", "hydra.run.dir=gpu")
    initial_checkpoint = tmp_path / "cpu/checkpoints" / format_step_name(0)
    assert read_summary(tmp_path / "gpu")["device"] == "cuda:0"
    cpu_weights, gpu_weights, initial_weights = (
        load_weight_vector(path)
        for path in (tmp_path / "cpu", tmp_path / "gpu", initial_checkpoint)
    )
    assert (gpu_weights - cpu_weights).norm() < 0.01 * (cpu_weights - initial_weights).norm()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("learner_name", LEARNERS)
def test_a_resumed_run_equals_an_uninterrupted_run(marlkit, tmp_path, learner_name, precision):
    overrides = [
        *LEARNERS[learner_name],
        *SELF_PLAY,
        "threads=2",
        "device=cuda",
        f"precision={precision}",
    ]
    marlkit(*overrides, "steps=1200", "hydra.run.dir=uninterrupted")
    marlkit(*overrides, "steps=600", "hydra.run.dir=resumed")
    marlkit("resume", "resumed", "steps=1200")
    assert states_equal(
        read_trainer_state(tmp_path / "uninterrupted"), read_trainer_state(tmp_path / "resumed")
    )


@pytest.mark.parametrize("learner_name", LEARNERS)
def test_a_run_resumes_on_a_different_device(marlkit, tmp_path, learner_name):
    marlkit(*LEARNERS[learner_name], *SELF_PLAY, "steps=400", "hydra.run.dir=run")
    for total_steps, device in [(800, "cuda:0"), (1200, "cpu")]:
        previous_weights = load_weight_vector(tmp_path / "run")
        marlkit("resume", "run", f"steps={total_steps}", f"device={device.removesuffix(':0')}")
        assert read_summary(tmp_path / "run")["device"] == device
        assert not previous_weights.equal(load_weight_vector(tmp_path / "run"))


def test_a_gpu_trained_policy_is_evaluated_and_recorded_with_credit(marlkit, tmp_path):
    marlkit(*SELF_PLAY, "steps=400", "device=cuda", "clip=true", "hydra.run.dir=run")
    assert "4 episodes" in marlkit("evaluate", "run", "episodes=4")
    marlkit("watch", "run", "steps=5", "--credit", "--out", "credit.gif")
    assert (tmp_path / "credit.gif").stat().st_size > 0
