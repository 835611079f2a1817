"""Parses the command line. Each command imports what it needs, so that the light ones stay quick."""

from __future__ import annotations

import argparse
import io
import sys
from pathlib import Path
from typing import Any

from harness import params, plugins
from harness.config import presets
from harness.config.resolve import as_list
from harness.errors import HarnessError, suggest

_FORMATS = ("minari", "d4rl", "bcq")
_USAGE = """\
Off-policy reinforcement learning with swappable replay buffers.

  python -m harness [OVERRIDES] [--multirun]      train, as in: agent=per env=acrobot steps=5e4
  python -m harness list                          agents, buffers, envs, experiments, and what fits what
  python -m harness new-buffer NAME               write NAME.py, a working plugin to edit
  python -m harness check NAME [plugins=FILE]     run the conformance kit on a buffer
  python -m harness resume RUN [steps=N]          continue or extend a run
  python -m harness eval RUN [--episodes N] [--video FILE]
  python -m harness collect RUN --steps N --out PATH [--noise X] [--format F]
  python -m harness dataset PATH [--out PATH --format F]       describe, or convert
  python -m harness report FOLDER... [--out DIR] [--baseline KEY=VALUE]
"""


def main(argv: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    try:
        return _dispatch(argv)
    except HarnessError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _dispatch(argv: list[str]) -> int:
    parser, commands = _parser()
    if argv and argv[0] in commands:
        args, unknown = parser.parse_known_args(argv)
        if hasattr(args, "overrides"):  # they may also follow an option
            args.overrides += [word for word in unknown if not word.startswith("-")]
            unknown = [word for word in unknown if word.startswith("-")]
        if unknown:
            commands[argv[0]].error(f"unrecognized arguments: {' '.join(unknown)}")
        return int(args.run(args) or 0)
    if {"-h", "--help"} & set(argv) or argv == ["help"]:
        _load_plugins(argv)
        choices = "".join(
            f"  {group + '=':12}{' '.join(presets.choices(group))}\n" for group in presets.GROUPS
        )
        print(f"{_USAGE}\n{choices}\nOVERRIDES --cfg job shows every key. COMMAND --help says more.")
        return 0
    if argv and "=" not in argv[0] and argv[0][:1] not in "-~":
        raise HarnessError(
            f"Unknown command '{argv[0]}'. {suggest(argv[0], commands)} To train, give KEY=VALUE."
        )
    from harness.commands.train import train

    return train(argv)


def _count(text: str) -> int:
    try:
        return int(params.convert(float(text), params.Count, "It"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not '{text}'") from None


def _parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser("python -m harness")
    subparsers = parser.add_subparsers()

    def command(
        name: str, run: Any, first: str | None, overrides: str | None = None
    ) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name)
        sub.set_defaults(run=run)
        if first:
            sub.add_argument("target", metavar=first)
        if overrides:
            sub.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=overrides)
        return sub

    command("list", _list, None, "plugins=FILE")
    command("new-buffer", _new_buffer, "NAME")
    command("check", _check, "NAME", "plugins=FILE, and buffer.KEY=VALUE")
    command("resume", _resume, "RUN", "steps=N extends the run")
    evaluate, collect = command("eval", _eval, "RUN"), command("collect", _collect, "RUN")
    evaluate.add_argument("--episodes", type=_count, default=100)
    evaluate.add_argument(
        "--video", type=Path, metavar="FILE", help="record the first episode as .mp4 or .gif"
    )
    collect.add_argument("--steps", type=_count, required=True)
    collect.add_argument(
        "--noise", type=float, default=0.0, help="Gaussian on actions in [-1, 1], or epsilon"
    )
    for sub in (evaluate, collect):
        sub.add_argument("--best", action="store_true", help="use the best policy, not the last")
        sub.add_argument("--seed", type=int, help="default: the run's")
    dataset = command("dataset", _dataset, "PATH", "more paths to merge, or dataset.KEY=VALUE")
    for sub in (collect, dataset):
        sub.add_argument("--out", type=Path, metavar="PATH", required=sub is collect)
        sub.add_argument("--format", choices=_FORMATS, help="default: d4rl for .hdf5 and .npz, else minari")
    for sub in (evaluate, collect, dataset):
        sub.add_argument("--overwrite", action="store_true")
    report = command("report", _report, None)
    report.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    report.add_argument("--out", type=Path, metavar="DIR")
    report.add_argument("--baseline", metavar="KEY=VALUE")
    return parser, dict(subparsers.choices)


def _values(arguments: list[str], allowed: tuple[str, ...] = ("",)) -> dict[str, Any]:
    if not arguments:
        return {}
    from harness.config.compose import parse_all

    values = {key: override.value() for key, override in parse_all(arguments).items()}
    for key in values:
        if not key.startswith(allowed):
            raise HarnessError(f"This command does not take '{key}'. It takes {' and '.join(allowed)}")
    return values


def _load_plugins(arguments: list[str]) -> None:
    given = _values([word for word in arguments if word.lstrip("+").startswith("plugins=")])
    plugins.load(as_list(given.get("plugins")))


def _list(args: argparse.Namespace) -> None:
    from harness.commands.listing import listing

    _values(args.overrides, ("plugins",))
    _load_plugins(args.overrides)
    print(listing())


def _new_buffer(args: argparse.Namespace) -> None:
    from harness.kit.scaffold import new_buffer

    path = new_buffer(args.target)
    print(f"Wrote {path}. Next:\n  python -m harness check {path.stem} plugins={path.name}")
    print(f"  python -m harness buffer={path.stem} plugins={path.name}")


def _check(args: argparse.Namespace) -> int:
    from harness.kit.command import check

    values = _values(args.overrides, ("plugins", "buffer."))
    _load_plugins(args.overrides)
    return check(
        args.target, {key.removeprefix("buffer."): values[key] for key in values if key != "plugins"}
    )


def _resume(args: argparse.Namespace) -> None:
    from harness.config.schema import Job
    from harness.runs.folder import RunFolder

    config = RunFolder.existing(Path(args.target)).config(_values(args.overrides))
    from harness.runs.job import run

    run(Job(config, args.overrides))


def _eval(args: argparse.Namespace) -> None:
    from harness.commands.rollouts import evaluate_run

    evaluate_run(Path(args.target), args.episodes, args.video, args.best, args.seed, args.overwrite)


def _collect(args: argparse.Namespace) -> None:
    from harness.commands.rollouts import collect

    collect(
        Path(args.target), args.steps, args.out, args.format, args.noise, args.best, args.seed, args.overwrite
    )


def _dataset(args: argparse.Namespace) -> None:
    from harness import datasets
    from harness.config.schema import Dataset

    names = ("fields", "limit", "fraction", "download")
    given = _values(
        [word for word in args.overrides if "=" in word], tuple(f"dataset.{name}" for name in names)
    )
    options = params.check(
        Dataset, {key.removeprefix("dataset."): value for key, value in given.items()}, "dataset."
    )
    if args.out:
        datasets.check_destination(args.out, args.format, args.overwrite)
    elif args.format:
        raise HarnessError("--format says what to convert to. Add --out PATH.")
    data = datasets.open_dataset(
        [args.target, *(word for word in args.overrides if "=" not in word)], **options
    )
    print(datasets.describe(data))
    if args.out:
        print(f"Wrote {datasets.write(data, args.out, args.format, args.overwrite)}")


def _report(args: argparse.Namespace) -> int:
    from harness.report.command import report

    return report(args.folders, args.out, args.baseline)
