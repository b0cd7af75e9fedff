# W&B's own settings decide the mode and host. Without credentials it is offline; it never prompts.
_target_: marlkit_wandb.tracker.WandbTracker
project: null # null: W&B's own setting, or "marlkit"
entity: null # null: W&B's own setting, or the account's default
tags: []
