"""`python -m marlkit`: command dispatch and error reporting."""

import difflib
import os
import re
import sys
import traceback
from importlib import import_module

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from marlkit.discovery import Command, find_plugins
from marlkit.errors import MarlkitError
from marlkit.runtime.signals import Interrupted
from marlkit.storage.redaction import redact_secrets
from marlkit.storage.trust import TRUST_HELP, trust_all

_BROKEN_PIPE_EXIT_CODE = 141  # 128 + SIGPIPE

_USAGE = f"""\
Train:     python -m marlkit learner=coma env=unity_soccer [key=value ...]
Sweep:     python -m marlkit -m learner=coma,iql seed=0,1,2
Settings:  python -m marlkit --cfg job [key=value ...]
           Common: seed= steps= minutes= opponent= critic= network= tracker= hydra.run.dir=
--trust:   {TRUST_HELP}

Commands (python -m marlkit COMMAND --help):"""

_BUILT_IN_COMMAND_SUMMARIES = {
    "resume": "continue a run, or extend a finished one",
    "evaluate": "evaluate a policy, with 95% confidence intervals",
    "watch": "record a video of a match",
    "tournament": "rate policies against each other",
    "report": "compare runs, in an HTML page",
    "plugins": "list the installed choices and their packages",
}


def _make_built_in_command(command_name: str, summary: str) -> Command:
    return Command(
        command_name,
        summary,
        lambda argv: import_module(f"{__package__}.{command_name}").main(argv),
    )


def _find_commands() -> dict[str, Command]:
    built_in_commands = [
        _make_built_in_command(name, summary)
        for name, summary in _BUILT_IN_COMMAND_SUMMARIES.items()
    ]
    commands: dict[str, Command] = {}
    for command in [*built_in_commands, *find_plugins().hook.marlkit_command()]:
        if commands.setdefault(command.name, command) is not command:
            raise MarlkitError(f"Two packages provide the command '{command.name}'")
    return commands


def dispatch_command(argv: list[str]) -> None:
    command_name = argv[0] if argv else ""
    if command_name and not command_name.startswith(("-", "~")) and "=" not in command_name:
        commands = _find_commands()
        if command_name not in commands:
            close_matches = difflib.get_close_matches(command_name, commands, 1)
            suggestion = f" Did you mean '{close_matches[0]}'?" if close_matches else ""
            raise MarlkitError(f"There is no command '{command_name}'.{suggestion} See --help.")
        commands[command_name].run(argv[1:])
    elif {"-h", "--help"} & set(argv):
        help_lines = [
            f"  {command.name:<12}{command.summary}" for command in _find_commands().values()
        ]
        print(_USAGE, *help_lines, sep="\n")
    else:
        import_module(f"{__package__}.train").main(argv)


def _format_hydra_error(error: Exception) -> str:
    """Return Hydra's message without the search path and the advice to append a mistyped key."""
    message = str(error).strip()
    if match := re.search(
        r"Could not find '(.+)/(.+)'\s+Available options.*((?:\n\t.+)+)", message
    ):
        return f"There is no {match[1]} '{match[2]}'. Choose from: {', '.join(match[3].split())}"
    if match := re.match(r"Could not override '(.+?)'\.\s+To append", message):
        return f"There is no setting '{match[1]}'. `--cfg job` lists the settings."
    return re.split(r"\s*(?:Config search path|See https://|\n\s+full_key)", message)[0]


def main() -> None:
    try:
        with trust_all("--trust" in sys.argv):
            dispatch_command([argument for argument in sys.argv[1:] if argument != "--trust"])
        print(end="", flush=True)
    except Interrupted as interruption:
        sys.exit(128 + interruption.signal_number)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        sys.exit(_BROKEN_PIPE_EXIT_CODE)
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(redact_secrets(f"Error: {_format_hydra_error(error)}"))
    except (MarlkitError, OSError, YAMLError, UnicodeDecodeError) as error:
        sys.exit(redact_secrets(f"Error: {error}"))
    except Exception:
        traceback_text = traceback.format_exc()
        if redact_secrets(traceback_text) != traceback_text:
            sys.exit(redact_secrets(traceback_text))
        raise
    finally:
        _flush_stdout()


def _flush_stdout() -> None:
    """Discard output that has no reader, so that the interpreter's own flush cannot fail."""
    try:
        print(end="", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
