from pathlib import Path

from harness.commands.arguments import Parser, overrides
from harness.config.schema import Job
from harness.runs.folder import RunFolder


def resume(parser: Parser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_overrides("steps=N extends the run")
    args = parser.parse()
    config = RunFolder.existing(args.run).config(overrides(args.overrides))
    from harness.runs.job import run

    run(Job(config, args.overrides))
