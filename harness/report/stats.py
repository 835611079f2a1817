"""Statistics for a handful of seeds (Agarwal et al. 2021). Scores come as one array for each env."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ALPHA = 0.05
MIN_SEEDS = 3  # below this there is no interval and no verdict
_RESAMPLES = 5_000
_EXACT = 60  # the most runs of one env whose permutations are counted rather than drawn
_LATTICE = 5_000

Scores = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A value and its 95% interval. NaN stands for unknown."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def iqm(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis, without its lowest and highest quarters."""
    size = values.shape[-1]
    return np.sort(values)[..., size // 4 : size - size // 4].mean(-1)


def pooled_iqm(envs: Scores) -> np.ndarray:
    """The IQM of all the scores, with each env weighing the same however many seeds it has."""
    values = np.concatenate(envs, -1)
    weights = np.concatenate([np.full(env.shape[-1], 1 / len(envs) / env.shape[-1]) for env in envs])
    order, cut = np.argsort(values), len(weights) // 4 / len(weights)
    kept = np.diff(np.cumsum(weights[order], -1).clip(cut, 1 - cut), prepend=cut)
    return (kept * np.take_along_axis(values, order, -1)).sum(-1) / kept.sum(-1)


def _draws(rng: np.random.Generator, size: int, resamples: int = _RESAMPLES) -> np.ndarray:
    return rng.integers(size, size=(resamples, size))


def _percentiles(resampled: np.ndarray) -> np.ndarray:
    return np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2], axis=-1)


def iqm_interval(envs: Scores) -> Estimate:
    """The pooled IQM with a percentile bootstrap that redraws seeds within each env."""
    value = float(pooled_iqm(envs))
    if min(map(len, envs)) < MIN_SEEDS:
        return Estimate(value)
    rng = np.random.default_rng(0)
    return Estimate(value, *_percentiles(pooled_iqm([np.sort(env)[_draws(rng, len(env))] for env in envs])))


def band(curves: np.ndarray) -> np.ndarray:
    """Pointwise bootstrap limits ``[2, points]`` of the IQM of ``[points, seeds]``."""
    return _percentiles(iqm(curves[:, _draws(np.random.default_rng(0), curves.shape[1], 500)]))


def improvement(ours: Scores, theirs: Scores) -> Estimate:
    """The chance that one of our runs beats one of theirs, on an env picked at random. A tie counts half."""
    wins = [(x[:, None] > y) + 0.5 * (x[:, None] == y) for x, y in zip(ours, theirs, strict=True)]
    value = float(np.mean([table.mean() for table in wins]))
    if min(min(table.shape) for table in wins) < MIN_SEEDS:
        return Estimate(value)
    rng = np.random.default_rng(0)

    def shares(size: int) -> np.ndarray:
        return rng.multinomial(size, np.full(size, 1 / size), _RESAMPLES) / size

    resampled = [(shares(table.shape[0]) @ table * shares(table.shape[1])).sum(-1) for table in wins]
    return Estimate(value, *_percentiles(np.mean(resampled, 0)))


def p_value(ours: Scores, theirs: Scores) -> float:
    """A two-sided test of the probability of improvement, which swaps runs between groups within each env.

    On one env it is the Mann-Whitney test, exact with ties. Verdicts rest on it, and not on the bootstrap,
    because it keeps its error rate however few the seeds.
    """
    # Each env's probability goes on one lattice of whole numbers, so that their sum is a convolution.
    lattice = min(math.lcm(*(2 * len(x) * len(y) for x, y in zip(ours, theirs, strict=True))), _LATTICE)
    null, observed = np.ones(1), 0
    for x, y in zip(ours, theirs, strict=True):
        n, most = len(x), 2 * len(x) * len(y)
        both = np.concatenate([x, y])
        ranks = 2 * (both[:, None] > both).sum(1) + (both[:, None] == both).sum(1) - 1  # doubled, from 0
        least = n * (n - 1)
        ways = _rank_sums(ranks, n)[least : least + most + 1]
        places = np.rint(np.arange(most + 1) * lattice / most).astype(int)
        null = np.convolve(null, np.bincount(places[: len(ways)], ways / ways.sum()))
        observed += places[ranks[:n].sum() - least]
    return float(min(1, 2 * null[: observed + 1].sum(), 2 * null[observed:].sum()))


def _rank_sums(ranks: np.ndarray, n: int) -> np.ndarray:
    """How many choices of n of the ranks have each sum."""
    if len(ranks) > _EXACT:
        shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (4 * _RESAMPLES, 1)), axis=1)
        return np.bincount(np.append(shuffled[:, :n].sum(1), ranks[:n].sum()))
    ways = np.zeros((n + 1, ranks.sum() + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, : ways.shape[1] - rank].copy()
    return ways[n]


def decisive(seeds: Sequence[tuple[int, int]], comparisons: int) -> bool:
    """Whether these numbers of seeds, a pair for each env, suffice when every run of one group wins."""
    orders = math.prod(math.comb(n + m, n) for n, m in seeds)
    return min(map(min, seeds)) >= MIN_SEEDS and orders >= 2 * comparisons / ALPHA


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false claim among them stays within the level."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted
