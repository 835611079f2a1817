"""``eval`` and ``collect``. The work is imported once the arguments are read, as it needs torch."""

from pathlib import Path

from harness.commands.arguments import Parser, count
from harness.commands.dataset import add_destination
from harness.errors import HarnessError


def _add_policy(parser: Parser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--best", action="store_true", help="use the best policy, not the last")
    parser.add_argument("--seed", type=int, help="default: the run's")
    parser.add_argument("--overwrite", action="store_true")


def evaluate(parser: Parser) -> None:
    _add_policy(parser)
    parser.add_overrides("env.KEY=VALUE tries the policy on a changed env; dataset.KEY=VALUE reads the data")
    parser.add_argument("--dataset", metavar="PATH", help="estimate the return from logged data, with no env")
    parser.add_argument("--episodes", type=count, default=100)
    parser.add_argument("--video", type=Path, metavar="FILE", help="record the first episode as .mp4 or .gif")
    args = vars(parser.parse())
    if (dataset := args.pop("dataset")) is None:
        from harness.commands.rollouts import evaluate_run

        return evaluate_run(**args)
    if args["video"]:
        raise HarnessError("--video needs an env to play in, and --dataset uses none. Give one of the two.")
    from harness.commands.judge import judge_run

    judge_run(args["run"], dataset, args["best"], args["overrides"])


def collect(parser: Parser) -> None:
    _add_policy(parser)
    add_destination(parser, required=True)
    parser.add_argument("--steps", type=count, required=True)
    parser.add_argument("--noise", type=float, default=0.0, help="Gaussian on actions in [-1, 1], or epsilon")
    args = parser.parse()
    from harness.commands import rollouts

    rollouts.collect(**vars(args))
