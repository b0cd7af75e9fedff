"""Run a policy for many episodes, and report its results with 95% intervals."""

import json
import sys
from contextlib import redirect_stdout

from marlkit.acting.evaluation import evaluate, get_default_episode_count
from marlkit.commands import matches
from marlkit.commands.building import build_run_settings


def main(argv: list[str]) -> None:
    parser = matches.make_parser("evaluate", __doc__)
    parser.add_argument("policy", help=matches.POLICY_HELP)
    parser.add_argument("overrides", nargs="*", help="such as opponent=random episodes=2000")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--deterministic", action="store_true", help="select each agent's most probable action"
    )
    parser.add_argument("--max-steps", type=int, help="truncate episodes at this length")
    arguments = parser.parse_intermixed_args(argv)

    config = matches.load_match_config(arguments.policy, arguments.overrides, arguments.config_dir)
    settings = build_run_settings(config)
    num_envs = matches.choose_num_envs(settings.episodes, config.num_envs)
    with redirect_stdout(sys.stderr), matches.open_env(config, num_envs) as env:
        policies, opponent_name = matches.open_policies(arguments.policy, config, env)
        print(env.description)
        episode_count = settings.episodes or get_default_episode_count(env)
        result = evaluate(
            env,
            policies,
            episode_count,
            settings.seed,
            settings.team,
            deterministic=arguments.deterministic,
            max_steps=arguments.max_steps,
        )
    if arguments.json:
        print(json.dumps(result.to_plain(), allow_nan=False))
    else:
        print(f"{arguments.policy}{f' against {opponent_name}' if opponent_name else ''}: {result}")
