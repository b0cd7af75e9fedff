import json
import math

import pytest

from marlkit.storage import run_directory
from marlkit.storage.metrics_csv import read_metrics
from marlkit.storage.text_files import CorruptFileError

EXPECTED_ROWS = [{"step": 64, "return": 0.5}, {"step": 128, "return": -1.25, "loss": 2e-05}]
VALID_CSV = "step,return,loss\r\n64,0.5,\r\n128,-1.25,2e-05\r\n"


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        VALID_CSV.rstrip(),
        "\ufeff" + VALID_CSV,
        VALID_CSV.replace("\n", ""),
        VALID_CSV.replace(",", ", "),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", ";"),
        VALID_CSV.replace(",", ";").replace(".", ","),
        '\n"loss","step","return"\n2E-05,128,-1.25\n,,\n,64,0.5\n\n',
        VALID_CSV + "19",
        VALID_CSV + "192,0.7",
        VALID_CSV + "192,0.7,3e-",
        VALID_CSV + "\0\0\0\0",
    ],
)
def test_resaved_and_crash_truncated_metrics_give_the_complete_rows(tmp_path, text):
    (tmp_path / "metrics.csv").write_bytes(text.encode())
    assert read_metrics(tmp_path / "metrics.csv") == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"step,return\n64,high\n", "line 2: return='high' is not a number"),
        (b"step,return\n64,0,5\n", "line 2: 3 cells, but the header has 2"),
        (b"step,return\n,1\n", "line 2: the 'step' cell"),
        (b"epoch,loss\n1,2\n", "no 'step' column"),
        (VALID_CSV.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_unparsable_metrics_raise_with_the_cause(tmp_path, content, expected_message):
    (tmp_path / "metrics.csv").write_bytes(content)
    with pytest.raises(CorruptFileError, match=expected_message):
        read_metrics(tmp_path / "metrics.csv")


@pytest.mark.parametrize("text", ["", '{"status": "fini', "[1]"])
def test_a_corrupt_summary_raises_when_parsed_and_is_empty_when_read(tmp_path, text):
    (tmp_path / "summary.json").write_text(text)
    with pytest.raises(CorruptFileError, match=r"summary\.json is not"):
        run_directory.parse_summary(tmp_path)
    assert run_directory.read_summary(tmp_path) == {}


def test_the_summary_is_strict_json(tmp_path):
    run_directory.write_summary(tmp_path, {"evaluation": {"ratio": math.nan, "return": 1.5}})
    actual_summary = json.loads((tmp_path / "summary.json").read_text())
    assert actual_summary == {"evaluation": {"ratio": None, "return": 1.5}}
