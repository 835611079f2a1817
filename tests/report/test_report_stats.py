import numpy as np
import pytest
import scipy.stats

from benchmarks import verdicts
from harness.analysis import stats
from harness.analysis.report import text

SIZES = (16, 32, 48)


def by_seed(values, first=0):
    return dict(enumerate(values, first))


def test_with_the_same_seeds_and_no_prior_it_is_the_paired_t_test():
    x, y = np.random.default_rng(0).normal([[1], [0]], size=(2, 7))
    found, expected = stats.t_test([by_seed(x)], [by_seed(y)], [0]), scipy.stats.ttest_rel(x, y)
    assert (*found.interval[1:], found.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_with_other_seeds_it_is_welchs():
    x, y = 2 + 5 * np.linspace(-1, 1, 12), np.linspace(-1, 1, 9)
    found, expected = (
        stats.t_test([by_seed(x)], [by_seed(y)], [0]),
        scipy.stats.ttest_ind(x, y, equal_var=False),
    )
    assert (*found.interval, found.p_value) == pytest.approx(
        (2, *expected.confidence_interval(), expected.pvalue)
    )


def test_the_prior_counts_as_one_more_seed_of_each_method():
    found = stats.t_test([by_seed([0.1, 0.3, 0.2, 0.6])], [by_seed([0] * 4)], [0.5])
    reach = scipy.stats.t.ppf(0.975, 4) * np.sqrt((0.14 + 2 * 0.25) / 4 / 4)  # 0.14 is the sum of squares
    assert found.interval == pytest.approx((0.3, 0.3 - reach, 0.3 + reach))


def test_a_second_task_that_repeats_the_first_adds_no_evidence():
    x, y = map(by_seed, np.random.default_rng(0).normal(size=(2, 7)))
    assert stats.t_test([x, x], [y, y], [0, 0]).interval == pytest.approx(
        stats.t_test([x], [y], [0]).interval
    )


def played(gains, seeds=48, comparisons=1):
    rng = np.random.default_rng(0)
    ours = {task: by_seed(rng.normal(gain, 0.05, seeds)) for task, gain in gains.items()}
    theirs = {task: by_seed(rng.normal(0, 0.05, seeds)) for task in gains}
    found = stats.sequential_test(ours, theirs, dict.fromkeys(gains, 1), comparisons, SIZES)
    return [(each.sign, each.seeds) for each in (found.overall, *found.by_task.values())]


def test_the_error_rates_of_all_tests_add_up_to_five_percent(monkeypatch):
    spent, t_test = [], stats.t_test
    monkeypatch.setattr(stats, "t_test", lambda *given: spent.append(given[3]) or t_test(*given))
    for _ in range(3):
        played(dict.fromkeys("abcd", 0), comparisons=3)
    assert (len(spent), sum(spent)) == (3 * 3 * 5, pytest.approx(0.05))


def test_a_decided_task_stops_only_once_the_suite_is_decided():
    assert played({"up": 0.8, "level": 0}) == [(1, 16), (1, 16), (0, 48)]
    assert played({"up": 0.8, "down": -0.8}) == [(0, 48), (1, 48), (-1, 48)]
    assert played({"level": 0}, seeds=40) == [(0, 32), (0, 32)]


@pytest.mark.parametrize("case", ["skewed", "one run in 10 collapses, against none"])
def test_the_whole_procedure_is_rarely_wrong_and_finds_a_real_gain(case):
    rng = np.random.default_rng(0)
    assert sum(verdicts.missed(verdicts.comparison(rng, case, [0] * 6, 0.3), 0) for _ in range(100)) <= 5
    found = [verdicts.comparison(rng, case, [0.25, *[0] * 5], 0.15)[0].by_task["a"] for _ in range(20)]
    assert sum(each.sign for each in found) >= 18


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 10, 11])
def test_iqm_is_scipys_trimmed_mean(size):
    envs = np.random.default_rng(size).normal(size=(3, size))
    assert stats.iqm([*map(by_seed, envs)]).value == pytest.approx(
        scipy.stats.trim_mean(envs, 0.25, axis=None)
    )


def test_the_aggregates_are_those_that_rliable_gives():
    """The expected values are rliable 1.2.0's, on these scores."""
    ours = [by_seed([(7 * r + 3 * t * t + r * t) % 11 / 10 for r in range(10)]) for t in range(3)]
    theirs = [by_seed([(5 * r + t) % 9 / 10 for r in range(10)]) for t in range(3)]
    found = stats.mean(ours), stats.iqm(ours), stats.improvement(ours, theirs)
    assert [each.value for each in found] == pytest.approx([0.5066667, 0.5125, 0.6216667])
    profile = stats.performance_profile(ours, np.array([0, 0.25, 0.5, 0.9]))
    assert profile == pytest.approx([0.9, 0.7, 0.4666667, 0.1])
    assert found[1].low < 0.35 < 0.66875 < found[1].high  # its percentile interval, which ours widens


def test_an_env_with_more_seeds_weighs_no_more():
    envs = [by_seed([0] * 2), by_seed([1] * 20)]
    assert (stats.iqm(envs).value, stats.mean(envs).value) == pytest.approx((0.5, 0.5))
    assert stats.performance_profile(envs, np.array([-1, 0, 1])).tolist() == [1, 0.5, 0]


def test_a_mean_gets_students_interval():
    scores = np.array([1.0, 2.0, 6.0])
    expected = tuple(scipy.stats.ttest_1samp(scores, 0).confidence_interval())
    assert stats.mean([by_seed(scores)])[1:] == pytest.approx(expected)
    assert stats.mean_band(scores[None])[:, 0] == pytest.approx(expected)


def test_a_second_peak_that_is_trimmed_away_still_widens_the_interval():
    value, low, _ = stats.iqm([by_seed([0.0] * 4 + [500.0] * 16)])
    assert value == pytest.approx(500)
    assert low < 400


@pytest.mark.sampled
@pytest.mark.parametrize(("envs", "seeds"), [(1, 3), (1, 10), (3, 3), (3, 8)])
def test_intervals_cover(envs, seeds):
    rng, centres = np.random.default_rng(0), np.linspace(-1, 1, envs) * (envs > 1)
    found = [stats.iqm([*map(by_seed, rng.normal(centres[:, None], 1, (envs, seeds)))]) for _ in range(300)]
    assert 0.93 <= np.mean([low <= 0 <= high for _, low, high in found]) < 1


def test_two_seeds_have_no_interval():
    two = [by_seed([1.0, 3.0])]
    np.testing.assert_equal([stats.mean(two), stats.iqm(two)], [(2, np.nan, np.nan)] * 2)
    np.testing.assert_equal(tuple(stats.improvement(two, two)), (0.5, np.nan, np.nan))


def test_probability_of_improvement_is_the_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    x, y = rng.integers(1, 8, 12), rng.integers(0, 6, 9)
    value, *limits = stats.improvement([by_seed(x)], [by_seed(y)])
    assert value == pytest.approx(scipy.stats.mannwhitneyu(x, y).statistic / (12 * 9))
    wilson = scipy.stats.binomtest(9, 9).proportion_ci(method="wilson")
    assert limits[0] < value < limits[1]
    assert stats.improvement([by_seed(x + 99)], [by_seed(y)])[1:] == pytest.approx(tuple(wilson))


@pytest.mark.parametrize(
    ("found", "normalised", "shown"),
    [
        ((0.25, 0.1, 0.4), True, "+0.25 [+0.10, +0.40]"),
        ((-0.0004, -0.008, 0.0073), True, "-0.000 [-0.008, +0.007]"),
        ((-0.0151, -0.0301, -0.002), True, "-0.015 [-0.030, -0.002]"),
        ((1234.0, -0.5, 2468.0), False, "+1,234 [-0.500, +2,468]"),
    ],
)
def test_a_narrow_difference_gets_another_decimal(found, normalised, shown):
    assert text.difference(stats.Interval(*found), normalised) == shown
