"""Compare runs over seeds and tasks: print rankings, and write an HTML page, CSV, PDF and JSON."""

import argparse
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from marlkit.report.content import TextTable, compute_report
from marlkit.report.page import check_output_paths, write_report
from marlkit.report.runs import load_runs
from marlkit.report.variants import group_runs


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m marlkit report", description=__doc__)
    parser.add_argument("directories", nargs="+", help="run directories, or their parents")
    parser.add_argument("--out", type=Path, default="report.html", help="default: %(default)s")
    parser.add_argument("--metric", default="return", help="the score, such as win or eval/win")
    arguments = parser.parse_intermixed_args(argv)

    page_path, metric = arguments.out.expanduser(), arguments.metric
    check_output_paths(page_path)  # fail before loading the runs
    report = compute_report(group_runs(load_runs(arguments.directories)), metric)
    output_paths = write_report(report, page_path)

    print(f"The interquartile mean (IQM) of each variant's final {metric}:")
    tables = list(filter(None, [*report.format_rankings(), report.format_aggregates()]))
    for table in tables:
        if len(tables) > 1:
            print(f"\n{table.title}")
        _print_table(table)
    for note in report.notes:
        print(f"Note: {note}")
    for _, run in report.unscored_runs:
        print(f"No score for {run.name} ({run.status}) {run.describe_problem(metric)}".rstrip())
    print("Wrote", ", ".join(map(str, output_paths)))


def _print_table(text_table: TextTable) -> None:
    table = Table(box=None, pad_edge=False)
    label_heading, *number_headings = map(Text, text_table.headings)
    table.add_column(label_heading, overflow="fold")
    for heading in number_headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in text_table.rows:
        table.add_row(*map(Text, row))
    Console().print(table)
