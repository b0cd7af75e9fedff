# Later entries take precedence: a learner selects its critic and exploration, an env may set
# num_envs, and an experiment may override any key.
defaults:
  - _self_
  - critic: null
  - exploration: epsilon_floor
  - network: lstm
  - opponent: auto
  - tracker: wandb
  - learner: coma
  - env: unity_soccer
  - experiment: null
  - override hydra/job_logging: none

seed: 0
steps: null # a step is one joint action in one env
minutes: null # whichever budget ends first stops the run
default_steps: 6_000_000 # the budget when neither is given; at most 500,000 in a slow env
team: 0 # the index of the team that is trained
init: null # a run directory or checkpoint that provides the initial network

num_envs: ${fit_num_envs:1024} # 1024, or fewer if `steps` would cover under 100 rollouts or images would exceed 128 MB
chunk_length: null # steps in each env between updates; null: 16, or more in a slow env with a small batch
overlap: true # learn from one rollout while collecting the next, with weights one update old
threads: null # null: two, or the cores divided by the jobs of a parallel sweep
device: cpu # or cuda, mps, auto
precision: auto # of hidden layers: bf16 if the processor supports it, otherwise fp32

log_every: null # steps; null: about 8 rollouts
evaluate_every: null # steps; null: a tenth of the budget, at most 5,000,000, more if episodes are long
episodes: null # in the final evaluation; null: 1,000, or 32 in a slow env
checkpoint_seconds: 60
clip: true # record a video of the trained team, if the env can be rendered

hydra:
  output_subdir: null
  callbacks:
    output_guard:
      _target_: marlkit.commands.output_guard.OutputGuard
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ${hydra.job.num}_${job_name:}
