"""Compare the credit that `watch --credit` shows with counterfactual advantages from long rollouts.

    python benchmarks/credit.py RUN [--states N] [--rollouts N] [--horizon STEPS]

In each sampled state the soccer simulator is cloned, each action of each agent is forced in turn,
and the policies continue for `horizon` steps. The mean discounted team reward estimates Q, with no
use of the critic, and with other random numbers than the credit's.
"""

import argparse
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from marlkit import Rollout, generate_steps
from marlkit.commands.credit import load_learner
from marlkit.commands.matches import load_match_config, open_env, open_policies
from marlkit.training.counterfactuals import (
    LOOKAHEAD_STEPS,
    SAMPLE_COUNT,
    CounterfactualSimulator,
    Snapshot,
    record_snapshots,
)

WARMUP_STEPS = 200  # after which the envs are at independent points of their episodes
BOOTSTRAP_SAMPLE_COUNT = 2000


def compute_critic_q(
    simulator: CounterfactualSimulator, snapshot: Snapshot, action: Tensor
) -> Tensor:
    rollout = Rollout.stack([snapshot.rows[0]._replace(action=action)])
    outputs, _ = simulator.learner.critic.unroll(rollout, snapshot.critic_state)
    return simulator.learner.denormalise_estimate(outputs).value[0]


def simulate_returns(
    simulator: CounterfactualSimulator, snapshot: Snapshot, action: Tensor, steps: int, seed: int
) -> Tensor:
    """Return the discounted rewards [B, N] until the episode or `steps` ends, without a critic."""
    rollout = simulator.simulate_rollout(snapshot, action, steps, seed)
    zero_value = torch.zeros_like(rollout.steps.reward)
    return simulator.learner.compute_lambda_returns(rollout, zero_value, td_lambda=1.0)[0]


def compute_statistics(moments: np.ndarray) -> np.ndarray:
    """Return the correlation, the same corrected for rollout noise, and both deviations."""
    covariance, credit_variance, estimate_variance, true_variance = moments.mean(-2).T
    true_variance = true_variance.clip(min=1e-12)
    return np.array(
        [
            covariance / np.sqrt(credit_variance * estimate_variance),
            covariance / np.sqrt(credit_variance * true_variance),
            np.sqrt(credit_variance),
            np.sqrt(true_variance),
        ]
    )


def format_comparison(credit: Tensor, samples: Tensor, row: Rollout) -> str:
    """Compare `credit` [B, N, A] with `samples` [rollouts, B, N, A] of the advantage."""
    estimate = samples.mean(0)
    # The square of a mean overestimates the true square by the mean's sampling variance.
    true_square = estimate.square() - samples.var(0) / len(samples)
    products = torch.stack([credit * estimate, credit.square(), estimate.square(), true_square], -1)
    moments = (row.probs[..., None] * products).sum(2).mean(1)[~row.steps.last].numpy()
    resampled = np.random.default_rng(0).choice(moments, (BOOTSTRAP_SAMPLE_COUNT, len(moments)))
    intervals = np.percentile(compute_statistics(resampled), [2.5, 97.5], axis=1)
    return " | ".join(
        map("{:.3f} [{:.3f}, {:.3f}]".format, compute_statistics(moments), *intervals, strict=True)
    )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--states", type=int, default=192)
    parser.add_argument("--rollouts", type=int, default=32, help="per state, agent and action")
    parser.add_argument("--horizon", type=int, default=64)
    arguments = parser.parse_args()

    config = load_match_config(arguments.run, [])
    with open_env(config, arguments.states) as env:
        policies, _ = open_policies(arguments.run, config, env)
        learner = load_learner(arguments.run, env, team=0)
        match = islice(generate_steps(env, policies), WARMUP_STEPS)
        snapshot = record_snapshots(match, env, learner, team=0)[-1]
        simulator = CounterfactualSimulator(env, policies, learner, team=0)

        def sample_advantages(get_returns, steps: int, seeds: range) -> Tensor:
            return torch.stack(
                [
                    simulator.compute_advantages(
                        snapshot, partial(get_returns, snapshot, steps=steps, seed=seed)
                    )
                    for seed in seeds
                ]
            )

        credits = {
            "Lookahead": sample_advantages(
                simulator.estimate_returns, LOOKAHEAD_STEPS, range(SAMPLE_COUNT)
            ).mean(0),
            "Critic alone": simulator.compute_advantages(
                snapshot, partial(compute_critic_q, simulator, snapshot)
            ),
        }
        other_seeds = range(SAMPLE_COUNT, SAMPLE_COUNT + arguments.rollouts)
        samples = sample_advantages(
            partial(simulate_returns, simulator), arguments.horizon, other_seeds
        )

    print("| Credit | Correlation | Corrected for noise | Credit's std | True advantage's std |")
    print("|---" * 5 + "|")
    for label, credit in credits.items():
        print(f"| {label} | {format_comparison(credit, samples, snapshot.rows[0])} |")


if __name__ == "__main__":
    main()
