"""Compare marlkit's training throughput with that of JaxMARL, BenchMARL and EPyMARL.

    python benchmarks/peers/compare.py PEERS [BENCHMARK ...]

The directory PEERS contains the checkouts `jaxmarl` and `epymarl`, and `env`, a virtual environment
with their dependencies and BenchMARL. docs/speed.md lists the commands that create it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from launching import measure_training_speed, train_run

# Each list of overrides matches the peer's network sizes, and its epoch count or replay ratio.
# As in the peers, the optimiser is Adam and nothing is normalised.
PLAIN_OVERRIDES = [
    *("learner.optimiser=adam", "learner.normalise_values=false"),
    "network.normalise_observations=false",
]
PLAIN_ACTOR_CRITIC_OVERRIDES = [
    *(*PLAIN_OVERRIDES, "critic.normalise_inputs=false", "learner.minibatches=4"),
    *("learner.learning_rate=6e-3", "learner.critic_learning_rate=3e-3"),
]
SPREAD_OVERRIDES = ["env=spread", "env.max_steps=26", "network.previous_action=false"]
IQL_OVERRIDES = [
    *(*SPREAD_OVERRIDES, "learner=iql", "network=gru", "network.identity=slot"),
    *("learner.replay_ratio=4", "learner.batch_steps=8192", *PLAIN_OVERRIDES),
]
IPPO_OVERRIDES = [
    *(*SPREAD_OVERRIDES, "learner=ippo", "learner.epochs=4", "network=mlp", "network.width=64"),
    *("network.layers=[tanh,tanh]", "critic=iac_v", "critic.layers=[tanh,tanh]"),
    *PLAIN_ACTOR_CRITIC_OVERRIDES,
]
# JaxMARL's MAPPO on its default map. Its actor has two dense layers and a GRU of width 128. Its
# critic is recurrent and has 131,000 parameters; this feed-forward critic has 136,000.
SMAX_MAPPO_OVERRIDES = [
    *("env=smax", "env.map=2s3z", "learner=mappo", "learner.epochs=4", "critic=central_v"),
    *("network=gru", "network.width=128", "network.layers=[relu,relu]"),
    *("network.previous_action=false", "critic.width=208", "critic.layers=[relu,relu,relu]"),
    *("precision=fp32", *PLAIN_ACTOR_CRITIC_OVERRIDES),
]
TIME_TO_RETURN_JOBS = {  # tuned with seed=100; `steps` targets half of JaxMARL's wall-clock time
    "iql": [
        *(*IQL_OVERRIDES, "steps=11e6", "learner.optimiser=soap", "learner.learning_rate=3e-2"),
        *("learner.decay_to=0.02", "learner.gamma=0.85", "learner.td_lambda=0.3"),
        *("learner.gap_scale=0.3", "learner.rewards=own", "learner.target_rate=0.2"),
        "exploration.end=0.05",
    ],
    "ippo": [*IPPO_OVERRIDES, "steps=6e6", "num_envs=2048"],
}
VMAS_MAPPO_OVERRIDES = [
    *("env=vmas", "env.id=football", "learner=mappo", "learner.epochs=4", "chunk_length=10"),
    *("network=mlp", "network.width=256", "network.layers=[tanh,tanh]"),
    *("critic=central_v", "critic.width=256", "critic.layers=[tanh,tanh]"),
    *PLAIN_ACTOR_CRITIC_OVERRIDES,
    "overlap=false",  # VMAS and the learner would contend for the GIL
]
COMA_OVERRIDES = [
    *("learner=coma", "critic=counterfactual", *PLAIN_ACTOR_CRITIC_OVERRIDES),
    *("learner.epochs=1", "learner.minibatches=1"),
    "network=gru",
    "network.previous_action=false",
]
LBFORAGING_OVERRIDES = [
    "env=gymnasium",
    "env.id=lbforaging:Foraging-8x8-2p-2f-coop-v3",
    "env.workers=2",
]


def run_peer_script(peers_directory: Path, script_name: str, *arguments: object) -> list[dict]:
    """Run `<script_name>.py` in the peers' virtual environment, and return its lines of JSON."""
    script_path = Path(__file__).with_name(f"{script_name}.py")
    command = [peers_directory / "env/bin/python", script_path, *arguments]
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return [json.loads(line) for line in process.stdout.splitlines() if line.startswith('{"')]


def report_throughputs(label: str, env_counts: Sequence[int], throughputs: list[float]) -> float:
    """Print the steps per second at each env count, and return the maximum."""
    measurements = zip(env_counts, throughputs, strict=True)
    print(
        f"{label:<28}",
        "  ".join(f"{num_envs} envs: {throughput:,.0f}" for num_envs, throughput in measurements),
    )
    return max(throughputs)


def compare_marlkit(
    label: str,
    overrides: list[str],
    env_counts: Sequence[int],
    peer_throughput: float,
    seconds: float = 6,
) -> None:
    """Print marlkit's throughputs, and the ratio of their maximum to `peer_throughput`."""
    throughputs = [
        measure_training_speed(seconds, *overrides, f"num_envs={num_envs}")
        for num_envs in env_counts
    ]
    max_throughput = report_throughputs(f"marlkit {label}", env_counts, throughputs)
    speedup = max_throughput / peer_throughput
    print(
        f"  {max_throughput:,.0f} against {peer_throughput:,.0f} steps/s: {speedup:.1f} times\n",
        flush=True,
    )


def measure_jaxmarl(
    peers_directory: Path, job: str, env_counts: Sequence[int], update_count: int
) -> float:
    options = "--updates", update_count, "--num-envs", *env_counts
    results = run_peer_script(
        peers_directory, "time_jaxmarl", peers_directory / "jaxmarl", job, *options
    )
    throughputs = [result["steps_per_second"] for result in results]
    return report_throughputs(f"JaxMARL {job.upper()}", env_counts, throughputs)


def compare_spread(peers_directory: Path) -> None:
    peer_throughput = measure_jaxmarl(peers_directory, "iql", (32, 128, 512), update_count=20)
    compare_marlkit("IQL", IQL_OVERRIDES, (1024, 4096), peer_throughput)
    peer_throughput = measure_jaxmarl(peers_directory, "ippo", (16, 256, 1024), update_count=5)
    compare_marlkit("IPPO", IPPO_OVERRIDES, (1024, 4096), peer_throughput)


def compare_smax(peers_directory: Path) -> None:
    peer_throughput = measure_jaxmarl(peers_directory, "mappo", (32, 128), update_count=2)
    compare_marlkit("MAPPO", SMAX_MAPPO_OVERRIDES, (128, 512), peer_throughput, seconds=30)


def compare_time_to_return(peers_directory: Path) -> None:
    """Print the final return and wall-clock time of JaxMARL's default runs and marlkit's."""
    for job, overrides in TIME_TO_RETURN_JOBS.items():
        [result] = run_peer_script(
            peers_directory, "time_jaxmarl", peers_directory / "jaxmarl", job
        )
        print(f"JaxMARL {job}: {result['return']:.2f} after {result['seconds_from_launch']:.0f} s")
        with tempfile.TemporaryDirectory() as run_directory:
            start_time = time.perf_counter()
            summary = train_run(
                Path(run_directory), *overrides, "learner.decay_steps=${steps}", "tracker=none"
            )
        elapsed_seconds, final_return = (
            time.perf_counter() - start_time,
            summary["evaluation"]["return"],
        )
        print(f"marlkit {job}: {final_return:.2f} after {elapsed_seconds:.0f} s\n", flush=True)


def compare_benchmarl(peers_directory: Path) -> None:
    env_counts = 2400, 4800
    throughputs = [
        run_peer_script(peers_directory, "time_benchmarl", num_envs, 10, 4)[-1]["steps_per_second"]
        for num_envs in env_counts
    ]
    peer_throughput = report_throughputs("BenchMARL MAPPO", env_counts, throughputs)
    compare_marlkit("MAPPO", VMAS_MAPPO_OVERRIDES, env_counts, peer_throughput, seconds=15)


def compare_epymarl(peers_directory: Path) -> None:
    env_counts, checkout_directory = (10, 32), peers_directory / "epymarl"
    throughputs = [
        run_peer_script(peers_directory, "time_epymarl", checkout_directory, num_envs)[-1][
            "steps_per_second"
        ]
        for num_envs in env_counts
    ]
    peer_throughput = report_throughputs("EPyMARL COMA", env_counts, throughputs)
    compare_marlkit("COMA", [*COMA_OVERRIDES, *LBFORAGING_OVERRIDES], (64, 256), peer_throughput)
    compare_marlkit(
        "COMA, built-in kernel", [*COMA_OVERRIDES, "env=foraging"], (1024,), peer_throughput
    )


def main() -> None:
    benchmarks = {
        "spread": compare_spread,
        "smax": compare_smax,
        "time_to_return": compare_time_to_return,
        "benchmarl": compare_benchmarl,
        "epymarl": compare_epymarl,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_directory", type=Path)
    parser.add_argument(
        "benchmarks", nargs="*", help=f"any of {', '.join(benchmarks)}; all by default"
    )
    arguments = parser.parse_args()
    for benchmark_name in arguments.benchmarks or benchmarks:
        benchmarks[benchmark_name](arguments.peers_directory.absolute())


if __name__ == "__main__":
    main()
