"""What the user sees: a progress bar on a terminal, plain lines anywhere else and in ``run.log``."""

from __future__ import annotations

import contextlib
import datetime
import logging
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

log = logging.getLogger("harness")

_SHOWN = {"train/return": "return", "eval/return": "eval", "train/loss": "loss"}


class Display(logging.Handler):
    """Takes the ``harness`` logger's lines while entered. A quiet one only writes the file."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self._quiet = quiet
        self._path: Path | None = None
        self._early: list[str] = []  # lines from before the run was accepted
        self._live: Any = None
        self._position: Callable[[], tuple[int, int, float]] = lambda: (0, 1, 0.0)
        self._latest: dict[str, float] = {}
        self._compiling, self._last_line = "", time.monotonic()

    def __enter__(self) -> Display:
        self._before = log.level, log.propagate
        log.addHandler(self)
        log.setLevel(logging.INFO)
        log.propagate = False
        return self

    def __exit__(self, *_: object) -> None:
        self.hide_bar()
        log.removeHandler(self)
        log.setLevel(self._before[0])
        log.propagate = self._before[1]

    def write_to(self, path: Path) -> None:
        self._path = path
        self._flush()

    def _flush(self) -> None:
        if path := self._path:
            lines, self._early = self._early, []
            with (
                contextlib.suppress(OSError),
                path.open("a", encoding="utf-8", errors="backslashreplace") as file,
            ):  # a full disk
                file.writelines(lines)

    def emit(self, record: logging.LogRecord) -> None:
        text, where = record.getMessage(), getattr(record, "where", "")
        self._early.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")
        self._flush()
        if self._quiet or where == "file" or (where == "plain" and self._live):
            return
        if self._live:
            self._live.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            with contextlib.suppress(BrokenPipeError):  # `| head` must not end a run
                print(text, flush=True)

    def follow(self, position: Callable[[], tuple[int, int, float]]) -> None:
        """``position`` gives the step, the last step and the speed. The bar polls it from its own thread."""
        self._position = position
        if not self._quiet and sys.stdout.isatty():
            from rich.live import Live
            from rich.spinner import Spinner

            self._spinner = Spinner("dots")
            self._live = Live(get_renderable=self._bar, refresh_per_second=4, transient=True)
            self._live.start()

    def hide_bar(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _status(self) -> str:
        step, end, speed = self._position()
        left = datetime.timedelta(seconds=round(max(end - step, 0) / speed)) if speed else "?"
        values = "".join(
            f"  {name} {self._latest[tag]:.4g}" for tag, name in _SHOWN.items() if tag in self._latest
        )
        return f"{step:,}/{end:,}{values}  {speed:,.0f} steps/s  {left} left"

    def _bar(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        if self._compiling:
            self._spinner.update(
                text=f"Compiling {self._compiling} (once; later runs load it from the cache)"
            )
            return self._spinner
        step, end, _ = self._position()
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(end, step, width=16), self._status())
        return line

    @contextlib.contextmanager
    def compiling(self, name: str) -> Iterator[None]:
        self._compiling = name
        log.info(f"Compiling {name}, or loading it from the cache.", extra={"where": "plain"})
        try:
            yield
        finally:
            self._compiling = ""

    def show(self, row: dict[str, float]) -> None:
        self._latest |= {tag: row[tag] for tag in _SHOWN if tag in row}
        if "eval/return" in row or time.monotonic() - self._last_line > 10:
            self._last_line = time.monotonic()
            log.info(self._status(), extra={"where": "plain"})
