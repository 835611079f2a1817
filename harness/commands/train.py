"""Training: one run, or a sweep of them."""

from pathlib import Path

import hydra

from harness.commands.arguments import Parser
from harness.config.compose import compose, hydra_app, prepare, quoted
from harness.config.resolve import resolve
from harness.errors import HarnessError, suggest


def train(parser: Parser) -> int:
    parser.add_overrides("any config key")
    parser.add_argument("-m", "--multirun", action="store_true", help="run a sweep")
    parser.add_argument("-cd", "--config-dir", type=Path, help="a folder of your own presets")
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="show the config")
    parser.add_argument("-p", "--package", help="the part of it to show")
    parser.add_argument("--resolve", action="store_true", help="show it with interpolations resolved")
    parser.add_argument("-i", "--info", nargs="?", const="all", help="show how it is composed")
    parser.add_argument("--hydra-help", action="store_true", help="show Hydra's help")
    parser.add_argument("--version", action="version", version=f"Hydra {hydra.__version__}", help="Hydra's")
    args, unknown = parser.parse_known_intermixed_args(parser.words)
    if unknown:
        hint = suggest(name := unknown[0].partition("=")[0], parser._option_string_actions)
        raise HarnessError(f"Unknown option {name}. Config keys are written KEY=VALUE. {hint}")
    sweeping = args.multirun or "hydra.mode=MULTIRUN" in args.overrides
    overrides = prepare(args.overrides, sweep=sweeping, own_presets=bool(args.config_dir))
    if args.config_dir:
        if not args.config_dir.is_dir():
            raise HarnessError(f"--config-dir {args.config_dir}: there is no such folder.")
        overrides.append(f"hydra.searchpath=[{quoted(f'file://{args.config_dir.resolve()}')}]")
    if args.hydra_help or args.info or args.cfg in ("hydra", "all"):
        with hydra_app() as app:
            if args.hydra_help:
                app.hydra_help("config", parser, args)
            elif args.info:
                app.show_info(args.info, "config", overrides)
            else:
                app.show_cfg("config", overrides, args.cfg, args.package, args.resolve)
    elif sweeping and not args.cfg:
        from harness.commands.sweep import sweep

        return sweep(overrides, bool(args.config_dir))
    elif args.cfg:  # Hydra's own view would lack the defaults that constructors hold
        from harness.runs.folder import dump

        print(dump(resolve(compose(overrides), overrides).config), end="")
    else:
        job = resolve(compose(overrides), overrides)
        from harness.runs.job import run

        run(job)
    return 0
