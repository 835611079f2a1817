"""Three published claims, under their authors' settings: ``python -m benchmarks.replications CLAIM``.

Each prints its table of docs/replications.md. After an interruption, the same command goes on training.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
from gymnasium.spaces import Discrete

from harness import buffers
from harness.analysis import stats
from harness.analysis.report import runs, text
from harness.analysis.report.runs import RunRecord
from harness.config.launch import cores
from harness.runs.runner import JobSpec, Runner

CLIFFWALK: dict[str, tuple[str, dict[str, Any]]] = {
    "uniform": ("uniform", {}),
    "proportional": ("prioritized", {"alpha": 0.6}),
    "rank-based": ("prioritized", {"alpha": 0.7, "mode": "rank"}),
}
_REAPER = "agent=plain_dqn tuned=none agent.hidden=[256,256] eval.episodes=5 checkpoint.every=0"
REAPER = {
    "cartpole": f"{_REAPER} env=cartpole steps=50000 stop.at=475 eval.every=500 agent.lr=2.3e-3 "
    "train.batch_size=64 train.every=256 train.updates=128 agent.target_every=10 "
    "agent.epsilon.end=0.04 agent.epsilon.fraction=0.16",
    "acrobot": f"{_REAPER} env=acrobot steps=100000 stop.at=-100 eval.every=1000 agent.lr=6.3e-4 "
    "train.batch_size=128 train.every=4 train.updates=4 agent.target_every=250 buffer.capacity=50000 "
    "agent.epsilon.end=0.05 agent.epsilon.fraction=0.12",
}
REAPER_ARMS = {  # by the rows among which the largest importance weight is 1
    "buffer": {
        "reaper": "plugins=benchmarks.authors_reaper buffer=authors_reaper",
        "prioritized": "buffer=prioritized buffer.normalize=buffer",
        "uniform": "buffer=uniform",
    },
    "batch": {"reaper": "buffer=reaper", "prioritized": "buffer=prioritized"},
}
BREAKOUT = (
    "plugins=benchmarks.rmsprop_dqn agent=rmsprop_dqn env=minatar env.id=MinAtar/Breakout-v0 "
    "agent.hidden=[128] agent.lr=2.5e-4 agent.double=false agent.target_every=1000 train.batch_size=32 "
    "train.every=1 train.learning_starts=5000 agent.epsilon.end=0.1 eval.every=0 log.every=5000"
)


def cliffwalk_memory(states: int, rng: np.random.Generator) -> Iterator[tuple[int, int, float, int, bool]]:
    """The steps of all action sequences, in random order. The right action alternates from state to state."""
    for sequence in rng.permutation(2**states).tolist():
        for state in range(states):
            action = sequence >> state & 1
            right, last = action == state % 2, state == states - 1
            yield state, action, float(right and last), (state + 1) % states, last or not right
            if not right:
                break


def cliffwalk_updates(method: str, states: int, seed: int) -> int:
    """The Q-learning updates until the mean squared error is under 0.001 (Schaul et al. 2016, B.1)."""
    rng, gamma = np.random.default_rng(seed), 1 - 1 / states
    memory, (name, keys) = list(cliffwalk_memory(states, rng)), CLIFFWALK[method]
    spec = buffers.Spec(Discrete(states), Discrete(2))
    buffer = buffers.make(name, spec, seed=seed, capacity=len(memory), **keys)
    buffer.extend(*map(np.array, zip(*memory, strict=True)), np.zeros(len(memory), bool))
    truth = np.zeros((states, 2))
    truth[range(states), np.arange(states) % 2] = gamma ** np.arange(states)[::-1]
    q, bias = rng.normal(0, 0.1, (states, 2)), rng.normal(0, 0.1)  # a linear Q: one-hot features, and a 1
    updates = itertools.count(1)
    while True:
        ids = buffer.sample(1 if keys else 1_000).ids  # uniform draws do not depend on what is learned
        for row in ids.tolist():
            state, action, reward, next_state, over = memory[row]
            error = reward + (0 if over else gamma * (max(q[next_state]) + bias)) - q[state, action] - bias
            q[state, action], bias, done = q[state, action] + error / 4, bias + error / 4, next(updates)
            if np.vdot(miss := q + bias - truth, miss) < 1e-3 * q.size:
                return done
        if keys:
            buffer.update_priorities(ids, np.array([abs(error)]))


def cliffwalk(args: argparse.Namespace) -> None:
    _row("states", "rows", *CLIFFWALK)
    for states in range(4, args.states + 1, 2):
        counts = [[cliffwalk_updates(m, states, seed) for seed in range(args.seeds or 10)] for m in CLIFFWALK]
        cells = (f"{np.median(own):,.0f} ({min(own):,} to {max(own):,})" for own in counts)
        _row(states, f"{2 ** (states + 1) - 2:,}", *cells)


def reaper(args: argparse.Namespace) -> None:
    """A run that never reaches the threshold counts with all its steps."""
    _row("buffer", "mean steps", "seeds that got there", "steps that reaper saves")
    steps = {}
    for name, keys in REAPER_ARMS[args.normalize].items():
        folder = f"{args.env}-{args.normalize}/{name}"
        found = _train(args, folder, f"{REAPER[args.env]} {keys}", args.seeds or 20)
        steps[name], saved = np.array([run.number("steps") for run in found]), ""
        if name != "reaper":
            pair = steps["reaper"], steps[name]
            low, high = scipy.stats.bootstrap(pair, _saving, paired=True, random_state=0).confidence_interval
            saved = text.interval(stats.Interval(_saving(*pair), low, high), "{:+.0%}".format)
        reached = sum(bool(run.summary["stopped"]) for run in found)
        _row(name, text.interval(stats.mean([dict(enumerate(steps[name]))])), reached, saved)


def _saving(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(1 - ours.mean() / theirs.mean())


def breakout(args: argparse.Namespace) -> None:
    """The authors' schedules, of which these steps are the start: epsilon over 105,000 and beta over 5M."""
    shared = f"{BREAKOUT} steps={args.steps} agent.epsilon.fraction={min(105_000 / args.steps, 1)}"
    per = f"buffer.eps=1e-5 buffer.beta_end={min(0.4 + 0.6 * args.steps / 5e6, 1)}"
    _row("buffer", "training return in the last 5,000 steps")
    last = {}
    for name, keys in (("uniform", ""), ("prioritized", per)):
        folder, overrides = f"breakout-{args.steps}/{name}", f"{shared} buffer={name} {keys}"
        found = _train(args, folder, overrides, args.seeds or 5)
        last[name] = [{run.seed: run.metrics["train/return"].y[-1] for run in found}]
        _row(name, text.interval(stats.mean(last[name])))
    paired = stats.t_test(last["prioritized"], last["uniform"], priors=[0])
    _row("difference", text.interval(paired.interval, text.signed))


def _train(args: argparse.Namespace, name: str, overrides: str, seeds: int) -> Sequence[RunRecord]:
    jobs = [JobSpec((*overrides.split(), f"seed={k}"), args.out / name / f"seed-{k}") for k in range(seeds)]
    with Runner(args.jobs, [], args.out / ".launcher") as runner:
        for job, outcome in runner.run(jobs):
            if outcome["status"] != "finished":
                raise SystemExit(f"{job.folder}: {outcome.get('error')}")
    return [runs.read(job.folder) for job in jobs]


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    claims = {claim.__name__: claim for claim in (cliffwalk, reaper, breakout)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claim", choices=claims)
    parser.add_argument("--states", type=int, default=12, help="of the longest Cliffwalk; the paper has 16")
    parser.add_argument("--env", choices=REAPER, default="cartpole", help="for reaper")
    parser.add_argument("--normalize", choices=REAPER_ARMS, default="buffer", help="for reaper's weights")
    parser.add_argument("--steps", type=int, default=250_000, help="for breakout")
    parser.add_argument("--seeds", type=int, help="default: as many as the authors ran")
    parser.add_argument("--out", type=Path, default=Path("runs/replications"))
    parser.add_argument("--jobs", type=int, default=cores())
    args = parser.parse_args()
    claims[args.claim](args)


if __name__ == "__main__":
    main()
