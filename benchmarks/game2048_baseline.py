"""The 2048 scores that a learner has to beat: ``python -m benchmarks.game2048_baseline``."""

from __future__ import annotations

import argparse
import time

import numpy as np

from harness.envs.game2048 import DOWN, LEFT, RIGHT, UP, Game2048

_ORDER = (LEFT, UP, RIGHT, DOWN)  # keeps large tiles in a corner


def play(env: Game2048, seed: int, greedy: bool, rng: np.random.Generator) -> tuple[float, int, float]:
    """One game's score, its moves, and the seconds spent in the env."""
    _, info = env.reset(seed=seed)
    score, steps, seconds, over = 0.0, 0, 0.0, False
    while not over:
        moves = [move for move in _ORDER if info["action_mask"][move]]
        move = max(moves, key=env.merge_score) if greedy else moves[rng.integers(len(moves))]
        start = time.perf_counter()
        _, reward, over, _, info = env.step(move)
        seconds += time.perf_counter() - start
        score, steps = score + reward, steps + 1
    return score, steps, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=1000)
    games = parser.parse_args().games
    env, rng = Game2048(), np.random.default_rng(games)
    for name, greedy in (("random legal move", False), ("largest merge, ties in a fixed order", True)):
        scores, steps, seconds = np.array([play(env, seed, greedy, rng) for seed in range(games)]).T
        print(
            f"{name}: mean score {scores.mean():,.0f}, standard error {scores.std() / games**0.5:.0f}, "
            f"{games} games, {1e6 * seconds.sum() / steps.sum():.1f} µs a step"
        )


if __name__ == "__main__":
    main()
