from pathlib import Path

from harness.commands.arguments import Parser


def report(parser: Parser) -> int:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--out", type=Path, metavar="DIR")
    parser.add_argument("--baseline", metavar="KEY=VALUE")
    parser.add_argument("--measure", choices=("final", "area"), default="final", help="what is judged")
    parser.add_argument("--label", action="append", default=[], metavar="OLD=NEW", help="rename a group")
    args = parser.parse()
    from harness.report import command

    return command.report(args.folders, args.out, args.baseline, args.measure, args.label)
