"""Reading YAML files and command-line overrides."""

import shutil
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from marlkit.commands.configs import compose_config
from marlkit.commands.overrides import quote_paths

STORED_RUN_DIRECTORY = Path(__file__).parents[1] / "fixtures/format_1/matrix_coma"
ALIAS_EXPANSION_YAML = "a0: &a0 [x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(28)
)
ALIAS_CHAIN_YAML = "a0: &a0 [x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [*a{level}]\n" for level in range(100)
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("null,runs/a", [None, "runs/a"]),
        ("runs/a, 3", ["runs/a", 3]),
        (r"runs/a\,b,runs/c", ["runs/a,b", "runs/c"]),
        ("runs/a,'runs/b,c'", ["runs/a", "runs/b,c"]),
        (r"'a,b',C:\x (1)", ["a,b", r"C:\x (1)"]),
        ("C:\\a\\,D:\\b\\", ["C:\\a\\", "D:\\b\\"]),
    ],
)
def test_a_sweep_quotes_each_path_separately(value, expected):
    (override,) = OverridesParser.create().parse_overrides(quote_paths([f"init={value}"], True))
    assert [getattr(element, "text", element) for element in override.value().list] == expected


def test_an_escaped_comma_is_unescaped_outside_sweeps_too():
    assert compose_config([r"init=runs/a\,b"]).init == "runs/a,b"


@pytest.mark.parametrize(
    ("yaml_text", "expected"),
    [
        pytest.param(ALIAS_EXPANSION_YAML, "limit of 20,000 keys and values", id="aliases"),
        pytest.param(ALIAS_CHAIN_YAML, "limit of 32 levels", id="alias chain"),
        pytest.param("a: " + "[" * 5000 + "]" * 5000, "limit of 32 levels", id="nesting"),
        pytest.param("a: &a [*a]", "recursive or undefined alias", id="cycle"),
        pytest.param("a: " + "${" * 999 + "b" + "}" * 999, "16 interpolations", id="interpolation"),
        pytest.param("#" * 1_000_001, "limit of 1,000,000 bytes", id="size"),
        pytest.param("a: [", "not valid YAML", id="syntax"),
    ],
)
def test_oversize_yaml_is_refused_with_its_limit(
    run_failing_command, tmp_path, yaml_text, expected
):
    (tmp_path / "user_conf/env").mkdir(parents=True)
    (tmp_path / "user_conf/env/large.yaml").write_text(yaml_text)
    (shutil.copytree(STORED_RUN_DIRECTORY, tmp_path / "run") / "config.yaml").write_text(yaml_text)
    assert expected in run_failing_command("resume", "run")
    assert expected in run_failing_command("--config-dir", "user_conf", "env=large")


@pytest.mark.parametrize(
    "search_path_argument", ["--config-dir=user_conf", "hydra.searchpath=[file://user_conf]"]
)
def test_the_package_directive_is_found_after_a_long_comment(
    marlkit, tmp_path, search_path_argument
):
    (tmp_path / "user_conf/experiment").mkdir(parents=True)
    yaml_text = "# A comment\n" * 100 + "# @package _global_\nseed: 41\n"
    (tmp_path / "user_conf/experiment/long.yaml").write_text(yaml_text, encoding="utf-8-sig")
    assert "\nseed: 41\n" in "\n" + marlkit("-c", "job", search_path_argument, "experiment=long")
