from pathlib import Path

from harness.commands.arguments import Parser


def report(parser: Parser) -> int:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--out", type=Path, metavar="DIR")
    parser.add_argument("--baseline", metavar="KEY=VALUE")
    args = parser.parse()
    from harness.report import command

    return command.report(args.folders, args.out, args.baseline)
