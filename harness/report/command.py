"""``python -m harness report``: compare runs, in the terminal and as files."""

from __future__ import annotations

import shlex
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.errors import HarnessError
from harness.report import figures, page, runs, spreadsheets, wording
from harness.report.analysis import Analysis, analyse

_LISTED = 20  # unscored runs shown in the terminal; the page has all


def report(folders: list[Path], out: Path | None = None, baseline: str | None = None) -> int:
    """Report on the runs in the folders. The exit status is 0 even if some of them failed."""
    analysis = analyse(runs.find(folders), baseline)
    out = out or folders[0] / "report"
    command = ["python", "-m", "harness", "report", *map(str, folders)]
    command += ["--baseline", baseline] if baseline else []
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # a log or a pipe keeps each row on one line
    _show(analysis, console)
    try:
        out.mkdir(parents=True, exist_ok=True)
        spreadsheets.write(analysis, out)
        html = page.render(analysis, figures.draw(analysis, out), runs.printable(shlex.join(command)))
        (out / "report.html").write_text(html, encoding="utf-8")
    except OSError as error:
        raise HarnessError(f"Cannot write the report: {error}. Choose another folder with --out.") from error
    written = runs.printable(str(out / "report.html"))
    console.print(f"\nWrote {written}, with its figures and results.csv.", soft_wrap=True)
    return 0


def _show(analysis: Analysis, console: Console) -> None:
    for env, rows in analysis.rows.items():
        header, *cells = wording.results(rows)
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for index, name in enumerate(header):
            table.add_column(Text(name), justify="right" if index else "left", overflow="fold")
        for row in cells:
            table.add_row(*map(Text, row))
        console.print(Text(env, "bold"), table, "")
    console.print(wording.count(analysis.runs))
    left_out = wording.left_out(analysis.runs)[1:]
    for path, status, reason in left_out[:_LISTED]:
        console.print(f"  {path}: {status}. {reason}", soft_wrap=True)
    if left_out[_LISTED:]:
        console.print(f"  and {len(left_out) - _LISTED} more, which the page lists")
    for warning in wording.warnings(analysis):
        console.print(Text.assemble(("Warning: ", "yellow"), warning), soft_wrap=True)
    console.print()
    for found in analysis.verdicts.values():
        outcome = (found.outcome, {"better": "bold green", "worse": "bold red"}.get(found.outcome, "bold"))
        console.print(
            Text.assemble(f"{found.group.label}: ", outcome, f". {wording.verdict(found)}"), soft_wrap=True
        )
    if not analysis.verdicts:
        console.print(wording.no_verdict(analysis))
