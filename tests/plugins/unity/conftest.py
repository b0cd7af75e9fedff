import socket
import threading
from contextlib import ExitStack

import pytest

from marlkit_unity.env import UnityEnv
from unity.mock_player import MockPlayer


@pytest.fixture
def start_editor():
    """Run a scene in a mock Editor on a thread. Return the port that it calls, and the player."""
    with ExitStack() as exit_stack:

        def start_player(scene, port=None, **player_options):
            if port is None:
                with socket.create_server(("127.0.0.1", 0)) as probe_socket:
                    port = probe_socket.getsockname()[1]
            player = MockPlayer(scene, record_actions=True, **player_options)
            player_thread = threading.Thread(target=player.run, args=[port], daemon=True)
            player_thread.start()
            exit_stack.callback(player_thread.join, 10)
            return port, player

        yield start_player


@pytest.fixture
def connect_editor(start_editor):
    """Connect an env to a mock Editor that runs a scene, and reset the env."""
    with ExitStack() as exit_stack:

        def connect_env(scene, player_options=None, **settings):
            port, player = start_editor(scene, **player_options or {})
            env = UnityEnv(1, "editor", port=port, **{"timeout": 180, "survey_steps": 1} | settings)
            exit_stack.callback(env.close)
            env.reset(0)
            return env, player

        yield connect_env
