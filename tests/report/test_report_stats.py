import itertools

import numpy as np
import pytest
import scipy.stats

from harness.report import stats


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 10, 11])
def test_iqm_is_scipys_trimmed_mean(size):
    envs = np.random.default_rng(size).normal(size=(3, size))
    assert stats.iqm(envs) == pytest.approx(scipy.stats.trim_mean(envs, 0.25, axis=1))
    assert stats.pooled_iqm(list(envs)) == pytest.approx(scipy.stats.trim_mean(envs, 0.25, axis=None))


def test_an_env_with_more_seeds_weighs_no_more():
    assert stats.pooled_iqm([np.zeros(2), np.ones(20)]) == pytest.approx(0.5)


@pytest.mark.parametrize("envs", [1, 3])
def test_the_interval_is_scipys_stratified_bootstrap(envs):
    scores = [np.random.default_rng(env).normal(3 * env, 1, 12) for env in range(envs)]
    expected = scipy.stats.bootstrap(
        scores,
        lambda *parts, axis: scipy.stats.trim_mean(np.concatenate(parts, axis), 0.25, axis),
        method="percentile",
        random_state=1,
    ).confidence_interval
    assert stats.iqm_interval(scores)[1:] == pytest.approx(tuple(expected), abs=0.03)
    if envs == 1:
        assert stats.band(scores[0][None])[:, 0] == pytest.approx(tuple(expected), abs=0.08)


def test_two_seeds_have_no_interval():
    two = [np.array([1.0, 3.0])]
    np.testing.assert_equal(tuple(stats.iqm_interval(two)), (2, np.nan, np.nan))
    np.testing.assert_equal(tuple(stats.improvement(two, two)), (0.5, np.nan, np.nan))


def chance(x, y, axis=-1):
    return (np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) + 1) / 2


def test_probability_of_improvement_is_the_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    x, y = rng.integers(1, 8, 12), rng.integers(0, 6, 9)
    value, *limits = stats.improvement([x], [y])
    assert value == pytest.approx(scipy.stats.mannwhitneyu(x, y).statistic / (12 * 9))
    expected = scipy.stats.bootstrap((x, y), chance, method="percentile", random_state=1)
    assert limits == pytest.approx(list(expected.confidence_interval), abs=0.02)


@pytest.mark.parametrize(
    ("n", "m", "tolerance"), [(1, 1, 1e-9), (4, 7, 1e-9), (20, 20, 1e-9), (70, 60, 0.01)]
)
def test_p_value_is_scipys_without_ties(n, m, tolerance):
    rng = np.random.default_rng(n)
    x, y = rng.normal(0.3, 1, n), rng.normal(0, 1, m)
    expected = scipy.stats.mannwhitneyu(x, y, method="exact" if n < 50 else "asymptotic").pvalue
    assert stats.p_value([x], [y]) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("x", [[500, 500, 500, 500, 189], [500] * 5, [20, 20, 30, 189]])
def test_p_value_is_exact_with_ties(x):
    x, y = np.array(x), np.array([500, 20, 500, 189, 100, 500])
    expected = scipy.stats.permutation_test((x, y), chance, n_resamples=np.inf).pvalue
    assert stats.p_value([x], [y]) == pytest.approx(expected)


def test_p_value_over_envs_counts_every_swap_within_each():
    ours, theirs = (
        [np.array([3, 5, 9]), np.array([70, 40])],
        [np.array([1, 3, 4]), np.array([10, 50, 20, 30])],
    )

    def swaps(x, y):
        both = np.concatenate([x, y])
        picks = map(list, itertools.combinations(range(len(both)), len(x)))
        return [chance(both[pick], np.delete(both, pick)) for pick in picks]

    null = np.add.outer(*map(swaps, ours, theirs))
    assert stats.p_value(ours, theirs) == pytest.approx(2 * np.mean(null >= null[0, 0] - 1e-12))


def test_holm_steps_down_and_never_reorders():
    assert stats.holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
