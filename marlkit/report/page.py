"""The report's files: a self-contained HTML page, a CSV, a PDF and marl-eval's JSON."""

import base64
import io
from collections.abc import Iterable, Mapping
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from jinja2 import StrictUndefined, Template
from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from marlkit.errors import require
from marlkit.report import figures
from marlkit.report.content import Report
from marlkit.report.csv_export import format_csv
from marlkit.report.labels import find_differing_keys, format_value
from marlkit.report.marl_eval import format_marl_eval
from marlkit.report.tables import split_by_task
from marlkit.storage import checksums
from marlkit.storage.atomic_write import write_files


def check_output_paths(page: Path) -> list[Path]:
    """Return the paths of the HTML, CSV, PDF and JSON, if each is unused or an unedited output.

    The page embeds its own checksum, and lists the checksums of the other files.
    """
    require(page.suffix.lower() in (".html", ".htm"), f"{page} should end in .html")
    sibling_paths = [page.with_suffix(suffix) for suffix in (".csv", ".pdf", ".json")]
    is_unedited = {page: checksums.has_valid_checksum(page)}
    html = page.read_text("utf-8", "replace") if page.is_file() else ""
    for path in sibling_paths:
        is_unedited[path] = path.is_file() and sha256(path.read_bytes()).hexdigest() in html
    checksums.require_replaceable(is_unedited)
    return [page, *sibling_paths]


def write_report(report: Report, page: Path) -> list[Path]:
    """Write all of the report's files or none of them, and return their paths."""
    report_figures = _make_figures(report)
    sibling_contents = [
        format_csv(report.standings, report.comparison.aggregates, report.metric).encode(),
        _encode_pdf(report_figures.values()),
        format_marl_eval(report.variants).encode(),
    ]
    html = _render_html(
        report, report_figures, [sha256(content).hexdigest() for content in sibling_contents]
    )
    paths = check_output_paths(page)
    page.parent.mkdir(parents=True, exist_ok=True)
    write_files(
        dict(zip(paths, [checksums.embed_checksum(html.encode()), *sibling_contents], strict=True))
    )
    return paths


def _make_figures(report: Report) -> dict[str, Figure]:
    """Return the figures that `report` has data for, in the page's order."""
    standings, aggregates = report.standings, report.comparison.aggregates
    scored_standings_by_task = split_by_task(
        [standing for standing in standings if standing.scores]
    )
    figures_by_name = {}
    if aggregates:
        figures_by_name["aggregates"] = figures.plot_aggregates(aggregates, standings)
        figures_by_name["profiles"] = figures.plot_profiles(aggregates, standings)
    if scored_standings_by_task:
        figures_by_name["scores"] = figures.plot_scores(standings, report.metric)
    figures_by_name["curves"] = figures.curves_figure(standings, report.metric)
    if any(len(task_standings) > 1 for task_standings in scored_standings_by_task.values()):
        figures_by_name["improvement"] = figures.plot_improvement(standings)
    return figures_by_name


def _render_html(
    report: Report, report_figures: Mapping[str, Figure], sibling_checksums: list[str]
) -> str:
    template_text = files("marlkit.report").joinpath("page.html").read_text(encoding="utf-8")
    template = Template(template_text, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    variants = [standing.variant for standing in report.standings if standing.variant.settings]
    settings = [variant.settings for variant in variants]
    html: str = template.render(
        report=report,
        metric=report.metric,
        checksum=checksums.PLACEHOLDER,
        sibling_checksums=sibling_checksums,
        figures={name: _encode_data_uri(figure) for name, figure in report_figures.items()},
        variants=variants,
        settings={
            key: [format_value(values[key]) if key in values else "" for values in settings]
            for key in sorted(find_differing_keys(settings))
        },
    )
    return html


def _encode_data_uri(figure: Figure) -> str:
    svg_buffer = io.BytesIO()
    figure.savefig(svg_buffer, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg_buffer.getvalue()).decode()}"


def _encode_pdf(pdf_figures: Iterable[Figure]) -> bytes:
    """Encode one page per figure, with TrueType fonts: publishers reject the default Type 3."""
    pdf_buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}), PdfPages(pdf_buffer) as pages:
        for figure in pdf_figures:
            pages.savefig(figure)
            figure.set_layout_engine("none")  # the SVG reuses this layout, which is expensive
    return pdf_buffer.getvalue()
