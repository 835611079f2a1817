"""From what the user typed to a checked job."""

from collections.abc import Collection, Sequence
from os import PathLike

from harness.config import resolve
from harness.config.composer import Composer
from harness.config.overrides import parse, parse_all, values
from harness.config.schema import Job

__all__ = ["accepted_keys", "configure", "parse", "parse_all", "values"]

Folder = str | PathLike[str] | None
_FOLDER = "--config-dir="


def _open(arguments: Sequence[str], config_dir: Folder) -> tuple[Composer, list[str]]:
    named = [word.removeprefix(_FOLDER) for word in arguments if word.startswith(_FOLDER)]
    folder = named[-1] if named and config_dir is None else config_dir
    return Composer(folder), [word for word in arguments if not word.startswith(_FOLDER)]


def configure(arguments: Sequence[str], config_dir: Folder = None, sweep_keys: Collection[str] = ()) -> Job:
    """A typed key in ``sweep_keys`` is dropped if this job's agent or buffer lacks it, and not refused."""
    composer, words = _open(arguments, config_dir)
    parsed = parse_all(words)
    plan = composer.plan(parsed)
    lines = [str(override.input_line).lstrip("+") for override in parsed.values()]
    job = resolve.resolve(composer.compose(plan), plan, lines, sweep_keys)
    job.overrides += [f"{_FOLDER}{composer.folder}"] if composer.folder else []
    return job


def accepted_keys(arguments: Sequence[str], config_dir: Folder = None) -> set[str]:
    """The ``agent.*`` and ``buffer.*`` keys that the classes chosen by these overrides take."""
    composer, words = _open(arguments, config_dir)
    return resolve.planned_keys(composer.plan(parse_all(words)))
