"""Measure the main job's speed, peak memory and start-up time. Requires an idle machine.

python benchmarks/speed.py [overrides ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

import psutil
from launching import build_command


def get_resident_megabytes(process: psutil.Process) -> float:
    """Return the resident memory of `process` and its descendants, such as W&B's service."""
    with suppress(psutil.Error):
        processes = [process, *process.children(recursive=True)]
        return sum(tree_process.memory_info().rss for tree_process in processes) / 1e6
    return 0.0


def measure_run(overrides: list[str], run_directory: Path) -> None:
    job_overrides = [
        "learner=coma",
        "env=unity_soccer",
        "opponent=scripted",
        "minutes=0.5",
        *overrides,
    ]
    start_time = time.perf_counter()
    process = psutil.Popen(
        build_command(*job_overrides, f"hydra.run.dir={run_directory}"), stdout=subprocess.PIPE
    )
    memory_samples: list[float] = []

    def sample_memory() -> None:
        while process.poll() is None:
            memory_samples.append(get_resident_megabytes(process))
            time.sleep(0.5)

    Thread(target=sample_memory).start()
    progress_times = [
        time.perf_counter() - start_time for line in process.stdout if line.startswith(b"step ")
    ]
    process.wait()
    summary = json.loads((run_directory / "summary.json").read_text())
    print(f"{summary['steps_per_second']:,.0f} steps/s in {summary['precision']}")
    print(f"first progress line after {progress_times[0]:.1f} s")
    memory_segments = [
        memory_samples[len(memory_samples) * index // 5 : len(memory_samples) * (index + 1) // 5]
        for index in range(5)
    ]
    print(
        "peak MB in each fifth of the run:",
        *(f"{max(segment):,.0f}" for segment in memory_segments),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as run_directory_name:
        measure_run(sys.argv[1:], Path(run_directory_name))
