"""A report, ready to show: in the terminal, as a page, as LaTeX and as CSV."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Mapping, Sequence

import jinja2
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.analysis.report import cautions, figures, methods, results, text, verdicts
from harness.analysis.report.analysis import ALL, Analysis

_LISTED = 20  # unscored runs shown in the terminal; the page has all
_STYLES = {"better": "bold green", "worse": "bold red"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
)


class Report:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        judged = verdicts.judge(analysis)
        self.verdicts = dict(zip(analysis.baselines, judged, strict=False))
        self.pairs = judged[len(self.verdicts) :]  # of groups that are not each other's baseline
        self.results = results.results(analysis, self.verdicts)
        self.warnings = list(cautions.warnings(analysis, self.verdicts, self.results))
        self.count = cautions.count(analysis.runs)
        self.explanations = {
            group: verdicts.explain(analysis, found)
            for group, found in self.verdicts.items()
            if group not in analysis.shipped
        }
        league = self.verdicts.values() if analysis.shipped else ()
        tables = {"The league": league, "The other pairs": self.pairs}
        self.standings = {name: results.shown_verdicts(analysis, own) for name, own in tables.items() if own}
        self.unscored = pd.DataFrame(
            {"run": text.printable(run.path), "status": run.status, "why": run.reason}
            for run in analysis.runs
            if run.status != "finished"
        )

    @property
    def no_verdict(self) -> str:
        if any(group.envs for group in self.analysis.groups):
            return "There is one group, and so nothing to compare it with."
        return "No run has a score, and so there is nothing to compare."

    def files(self, commands: Sequence[str]) -> dict[str, bytes]:
        """Every file, by name. The page ends with ``commands``."""
        images = figures.draw(self.analysis, self.results, self.warnings)
        paragraph = methods.paragraph(self.analysis).translate(_LATEX)
        return images | {
            "report.html": self.page(images, commands).encode(),
            "results.tex": self.latex().encode(),
            "methods.tex": f"{paragraph}\n".encode(),
            "results.csv": self.csv(self.results),
            "runs.csv": self.csv(results.each_run(self.analysis)),
        }

    def csv(self, table: pd.DataFrame) -> bytes:
        """The table with the warnings in a last column. An unknown number is an empty cell."""

        def cell(value: object) -> str:
            if not isinstance(value, str):
                return f"{value:.12g}" if isinstance(value, int | float) and math.isfinite(value) else ""
            # A spreadsheet would run text that starts like a formula.
            return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + text.printable(value)

        return str(table.assign(warnings=" ".join(self.warnings)).map(cell).to_csv(index=False)).encode()

    def page(self, images: Mapping[str, bytes], commands: Sequence[str] = ()) -> str:
        """One HTML file that needs no other."""
        analysis = self.analysis
        return self._render(
            "page.html",
            jinja2.Environment(autoescape=True),
            title=methods.title(analysis),
            methods=methods.paragraph(analysis),
            images={name: base64.b64encode(data).decode() for name, data in images.items()},
            colours={group.label: figures.line_style(analysis, group)["color"] for group in analysis.groups},
            tables={env: results.shown_results(analysis, self.results, env) for env in analysis.tables},
            diagnostics={env: results.shown_diagnostics(self.results, env) for env in analysis.scorers},
            diagnostics_file=figures.diagnostics_names(analysis),
            settings=results.shown_settings(analysis),
            commands=map(text.printable, commands),
            number=text.number,
        )

    def latex(self) -> str:
        """A row for each group on each env, and for each other pair. It needs no package."""

        def in_math(number: str) -> str:
            return "$" + re.sub(r"e\+?(.*)", r"\\cdot 10^{\1}", number).replace(",", "{,}") + "$"

        analysis, sections = self.analysis, {}
        for env in sorted(analysis.tables, key=lambda env: env == ALL):
            normalised = env == ALL or bool(analysis.sizes)
            sections[env] = [
                (
                    row["group"],
                    row["seeds"] + row["seeds_failed"],
                    text.interval(results.interval(row, "mean"), lambda value: in_math(text.number(value))),
                    text.difference(results.interval(row, "difference"), normalised, in_math),
                    "" if pd.isna(row["verdict"]) else row["verdict"],
                )
                for row in self.results[self.results["env"] == env].to_dict("records")
            ]
        if self.pairs:
            sections["other pairs, on all envs"] = [
                (
                    f"{pair.group.label} vs. {pair.baseline.label}",
                    *("", "", text.difference(pair.difference, pair.normalised, in_math), pair.outcome),
                )
                for pair in self.pairs
            ]
        environment = jinja2.Environment("<%", "%>", "<<", ">>", "<#", "#>")
        environment.filters["text"] = lambda words: words.translate(_LATEX)
        measures = sorted({analysis.describe(env) for env in analysis.tables})
        return self._render("results.tex", environment, sections=sections, measures=measures)

    def _render(self, name: str, environment: jinja2.Environment, **values: object) -> str:
        template = environment.overlay(
            loader=jinja2.PackageLoader("harness.analysis.report"),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        ).get_template(name)
        return template.render(report=self, analysis=self.analysis, ALL=ALL, **values)

    def show_results(self, console: Console) -> None:
        for env in self.analysis.tables:
            rows = results.shown_results(self.analysis, self.results, env)
            repeated = [] if self.analysis.pooled else rows.filter(regex="difference|verdict").columns
            show_table(console, env, rows.drop(columns=repeated))  # the verdicts follow as sentences

    def show_verdicts(self, console: Console) -> None:
        for title, rows in self.standings.items():
            show_table(console, title, rows)
        console.print(self.count)
        for path, status, reason in self.unscored.to_numpy()[:_LISTED]:
            console.print(f"  {path}: {status}. {reason}", soft_wrap=True)
        if len(self.unscored) > _LISTED:
            console.print(f"  and {len(self.unscored) - _LISTED} more, which the page lists")
        for warning in self.warnings:
            console.print(Text.assemble(("Warning: ", "yellow"), warning), soft_wrap=True)
        console.print()
        for group, explanation in self.explanations.items():
            outcome = self.verdicts[group].outcome
            line = Text.assemble(
                f"{group.label}: ", (outcome, _STYLES.get(outcome, "bold")), f". {explanation}"
            )
            console.print(line, soft_wrap=True)
        if not self.verdicts:
            console.print(self.no_verdict)


def terminal() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # a log or a pipe keeps each row on one line
    return console


def show_table(console: Console, title: str, rows: pd.DataFrame) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, name in enumerate(rows):
        table.add_column(Text(name), justify="right" if index else "left", overflow="fold")
    for row in rows.to_numpy():
        table.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
    console.print(Text(title, "bold"))
    console.print(table, "")
