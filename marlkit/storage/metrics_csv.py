"""Reading and writing `metrics.csv`."""

import csv
import io
import os
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

from marlkit.metrics import Row
from marlkit.storage.atomic_write import write_text
from marlkit.storage.text_files import CorruptFileError, read_text


def read_metrics(path: Path) -> list[Row]:
    """Return the rows of a `metrics.csv` in step order, without their empty cells.

    A missing file has no rows. Cells may be separated by commas, semicolons or tabs. A last line
    that has no newline is skipped if it is incomplete, as after a crash during a write.

    Raises:
        CorruptFileError: Any other line cannot be parsed.
    """
    text = read_text(path) if path.exists() else ""
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    stripped_lines = ([cell.strip() for cell in cells] for cells in reader)
    lines = (cells for cells in stripped_lines if any(cells))
    unterminated_line_number = text.count("\n") + 1
    rows: list[Row] = []
    try:
        columns = next(lines, ["step"])
        if "step" not in columns:
            raise ValueError("the header has no 'step' column")
        for cells in lines:
            try:
                if reader.line_num != unterminated_line_number or len(cells) >= len(columns):
                    rows.append(_parse_row(columns, cells, decimal_comma=delimiter != ","))
            except ValueError:
                if reader.line_num != unterminated_line_number:
                    raise
    except (ValueError, csv.Error) as error:
        raise CorruptFileError(f"{path}, line {reader.line_num}: {error}") from error
    return sorted(rows, key=itemgetter("step"))


def _parse_row(columns: Sequence[str], cells: Sequence[str], decimal_comma: bool) -> Row:
    if any(cells[len(columns) :]):
        raise ValueError(f"{len(cells)} cells, but the header has {len(columns)}")
    row = {}
    for column_name, cell in zip(columns, cells, strict=False):
        if column_name and cell:
            try:
                row[column_name] = float(cell.replace(",", ".") if decimal_comma else cell)
            except ValueError:
                raise ValueError(f"{column_name}={cell!r} is not a number") from None
    if "step" not in row or not row["step"].is_integer():
        raise ValueError("the 'step' cell is not an integer")
    return row


class MetricsFile:
    """Writes one row per logged step. Existing rows after `step` are dropped."""

    def __init__(self, path: Path, step: int) -> None:
        self.path = path
        self._write_rows([row for row in read_metrics(path) if row["step"] <= step])

    def add_row(self, row: Row) -> None:
        """Append `row`, or merge it into the last row if their steps are equal."""
        if row["step"] == self._last_step:
            *earlier_rows, last_row = read_metrics(self.path)
            self._write_rows([*earlier_rows, last_row | row])
        elif row.keys() - self._columns.keys():
            self._write_rows([*read_metrics(self.path), row])
        else:
            self._append_row(row)

    def _append_row(self, row: Row) -> None:
        original_file_size = self.path.stat().st_size
        try:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self._columns).writerow(_format_cells(row))
        except OSError:
            # A partly written number would parse as a different value.
            os.truncate(self.path, original_file_size)
            raise
        self._last_step = row["step"]

    def _write_rows(self, rows: list[Row]) -> None:
        self._columns = dict.fromkeys(["step", *(name for row in rows for name in row)])
        self._last_step = rows[-1]["step"] if rows else -1.0
        csv_buffer = io.StringIO()
        writer = csv.DictWriter(csv_buffer, self._columns)
        writer.writeheader()
        writer.writerows(map(_format_cells, rows))
        write_text(self.path, csv_buffer.getvalue())


def _format_cells(row: Row) -> dict[str, str]:
    return {
        name: f"{value:.0f}" if name == "step" else f"{value:.7g}" for name, value in row.items()
    }
