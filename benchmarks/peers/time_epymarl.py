"""Time EPyMARL's COMA on the lbforaging package, with its default settings and no evaluation.

python time_epymarl.py CHECKOUT NUM_ENVS
"""

import json
import runpy
import sys
import time
import types
from pathlib import Path

TOTAL_STEPS = 30_000
ENV_ID = "lbforaging:Foraging-8x8-2p-2f-coop-v3"


def main(checkout_directory: str, num_envs: str) -> None:
    source_directory = Path(checkout_directory, "src")
    sys.path.insert(0, str(source_directory))
    sys.modules["smaclite"] = types.ModuleType("smaclite")  # imported, but not used for this task
    from learners.coma_learner import COMALearner

    update_records: list[tuple[float, int]] = []  # (end time, env step count)
    original_train = COMALearner.train

    def train_and_record_time(learner: object, batch: object, step: int, episode: int) -> None:
        original_train(learner, batch, step, episode)
        update_records.append((time.perf_counter(), step))

    COMALearner.train = train_and_record_time
    sys.argv = [
        *("main.py", "--config=coma", "--env-config=gymma", "with"),
        *(
            f"env_args.key={ENV_ID}",
            "env_args.time_limit=50",
            f"t_max={TOTAL_STEPS}",
            "test_nepisode=1",
        ),
        *(
            f"{setting_name}={num_envs}"
            for setting_name in ("batch_size_run", "batch_size", "buffer_size")
        ),
    ]
    runpy.run_path(str(source_directory / "main.py"), run_name="__main__")
    # Start at the second update, because EPyMARL runs an evaluation after the first.
    (start_time, start_step), (end_time, end_step) = update_records[1], update_records[-1]
    print(json.dumps({"steps_per_second": (end_step - start_step) / (end_time - start_time)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
