import math

import pytest
from omegaconf import OmegaConf

from marlkit.commands import sweeps
from marlkit.commands.configs import compose_config
from marlkit.state import states_equal
from marlkit.storage import checkpoints, trust
from marlkit.storage.run_directory import read_summary
from runs import MATRIX, get_stub_env_overrides, launch_command, read_trainer_state, read_wandb_runs


def test_a_sweep_continues_after_a_failed_job_and_closes_each_wandb_run(
    run_failing_command, tmp_path
):
    nan_env_overrides = [*get_stub_env_overrides("NanEnv"), "+env.nan_step=9999,80,9998"]
    message = run_failing_command(
        "-m", *MATRIX, *nan_env_overrides, "tracker=wandb", "steps=200", "hydra.sweep.dir=trial"
    )
    assert "`reward` at step 80" in message

    job_directories = sorted((tmp_path / "trial").glob("[0-9]*"))
    assert [read_summary(job_directory)["status"] for job_directory in job_directories] == [
        "finished",
        "failed",
        "finished",
    ]
    wandb_runs, _, exit_codes = zip(
        *(
            wandb_run
            for job_directory in job_directories
            for wandb_run in read_wandb_runs(job_directory)
        ),
        strict=True,
    )
    assert exit_codes == ([0], [1], [0])
    assert len({wandb_run.run_id for wandb_run in wandb_runs}) == 3
    assert {wandb_run.run_group for wandb_run in wandb_runs} == {"trial"}
    assert "env.nan_step=80" in wandb_runs[1].display_name


def test_runs_never_share_a_directory(marlkit, run_failing_command, tmp_path):
    for _ in range(2):
        marlkit(*MATRIX, "steps=1")
    first_run, _ = sorted((tmp_path / "runs").iterdir())
    expected_files = {path: path.read_bytes() for path in first_run.rglob("*.*")}
    assert "already holds a run" in run_failing_command(
        *MATRIX, "seed=1", f"hydra.run.dir={first_run}"
    )
    assert {path: path.read_bytes() for path in first_run.rglob("*.*")} == expected_files


def test_the_ablation_sweeps_the_critics_and_iql(marlkit, tmp_path):
    marlkit("experiment=ablation", *MATRIX, "seed=0", "steps=1", "hydra.sweep.dir=sweep")
    choices = [
        read_summary(job_directory)["choices"]
        for job_directory in sorted((tmp_path / "sweep").glob("[0-9]*"))
    ]
    expected_critics = [
        f"recurrent_{name}" for name in ("counterfactual", "v", "qv", "iac_v", "iac_q")
    ]
    assert [job_choices.get("critic") for job_choices in choices] == [*expected_critics, None]


def test_a_repeated_sweep_skips_finished_jobs_and_resumes_unfinished_jobs(
    marlkit, run_failing_command, tmp_path
):
    argv = ["-m", *MATRIX, "seed=0,1", "steps=192", "checkpoint_seconds=1e-6", "hydra.sweep.dir=s"]
    marlkit(*argv)
    finished_job, killed_job = sorted((tmp_path / "s").glob("[0-9]*"))
    expected_state, expected_summary = read_trainer_state(killed_job), read_summary(finished_job)
    checkpoints.list_checkpoints(killed_job)[0].unlink()
    (killed_job / "summary.json").write_text('{"status": "running"}')

    output = marlkit(*argv)
    assert output.count("has already finished") == output.count("Resuming at step") == 1
    assert read_summary(finished_job) == expected_summary
    assert read_summary(killed_job)["status"] == "finished"
    assert states_equal(read_trainer_state(killed_job), expected_state)

    (finished_job / "config.yaml").write_text("env: other")
    assert "already" in run_failing_command(*argv)


@pytest.mark.parametrize(
    ("direction", "expected"), [("maximize", -math.inf), ("minimize", math.inf)]
)
def test_a_diverged_trial_gets_the_worst_score(tmp_path, direction, expected):
    config = compose_config(
        [*MATRIX, *get_stub_env_overrides("NanEnv"), "+env.nan_step=80", "steps=200"]
    )
    hydra_config = OmegaConf.create(
        {
            "job": {"num": 0, "override_dirname": "trial"},
            "launcher": {"_target_": "BasicLauncher"},
            "sweep": {"dir": str(tmp_path)},
            "sweeper": {"direction": direction},
        }
    )
    assert sweeps.run_sweep_job(tmp_path / "0", config, {}, hydra_config) == expected
    assert read_summary(tmp_path / "0")["status"] == "failed"


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launcher_workers_share_the_cores_and_read_configs_as_the_parent_does(tmp_path, launcher):
    (tmp_path / "user_conf/experiment").mkdir(parents=True)
    yaml_text = "# A comment\n# @package _global_\nsteps: 100\n"
    (tmp_path / "user_conf/experiment/short.yaml").write_text(yaml_text, encoding="utf-8-sig")
    argv = [argument for argument in MATRIX if argument != "threads=1"]
    argv += [f"hydra/launcher={launcher}", "seed=0,1", "experiment=short", "hydra.sweep.dir=sweep"]
    with launch_command("-m", *argv, "--config-dir", "user_conf", cwd=tmp_path) as process:
        output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    job_directories = sorted((tmp_path / "sweep").glob("[0-9]*"))
    configs = [
        OmegaConf.to_container(OmegaConf.load(job_directory / "config.yaml"))
        for job_directory in job_directories
    ]
    assert [(config["seed"], config["steps"]) for config in configs] == [(0, 100), (1, 100)]
    assert all(map(trust.is_trusted, configs))
    assert [read_summary(job_directory)["threads"] for job_directory in job_directories] == [1, 1]
