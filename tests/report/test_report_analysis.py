import math
import shutil

import numpy as np
import pytest
from report_runs import analysed, write_group, write_run

from harness.errors import HarnessError
from harness.report import wording
from harness.report.analysis import ALL


def labels(root):
    return [group.label for group in analysed(root).groups]


def outcomes(root, baseline=None):
    return {group.label: found.outcome for group, found in analysed(root, baseline).verdicts.items()}


def warnings(root):
    return "\n".join(wording.warnings(analysed(root)))


def test_labels_leave_out_what_follows_from_a_class_or_an_env(tmp_path):
    for env, lr in (("A-v0", 0.1), ("B-v0", 0.2)):
        preset = {"env.id": env, "agent.lr": lr}
        write_group(tmp_path, "uniform", [1], preset)
        write_group(tmp_path, "graph", [1], {**preset, "buffer.sweep": 32})
        for alpha in (0.5, 1e-5):
            write_group(tmp_path, "prioritized", [1], {**preset, "buffer.alpha": alpha, "buffer.beta": 0.4})
    assert labels(tmp_path) == [
        "buffer=uniform",
        "buffer=graph",
        "buffer=prioritized buffer.alpha=1e-05",
        "buffer=prioritized buffer.alpha=0.5",
    ]


def test_housekeeping_and_the_spelling_of_a_number_do_not_split_groups(tmp_path):
    keys = ("checkpoint.every", "log.every", "plugins", "buffer.directory", "env.workers")
    write_run(tmp_path, 0, 1, settings={"steps": 1e5, **dict.fromkeys(keys, 1)})
    write_run(tmp_path, 1, 1, settings={"steps": 100_000, **dict.fromkeys(keys, 2)})
    assert labels(tmp_path) == ["agent=dqn buffer=uniform"]


def test_an_envs_arguments_make_another_env(tmp_path):
    for bits in (5, 15):
        write_run(tmp_path, 0, 1, settings={"env.id": "Flip-v0", "env.kwargs.bits": bits})
    assert set(analysed(tmp_path).envs) == {"Flip-v0 kwargs.bits=5", "Flip-v0 kwargs.bits=15"}


def test_confounders_and_unequal_budgets_are_named(tmp_path):
    write_group(tmp_path, "uniform", [1], {"buffer.capacity": 10})
    write_group(tmp_path, "graph", [1], {"buffer.capacity": 10}, steps=201)
    assert not warnings(tmp_path)
    write_group(tmp_path, "mine", [1], {"buffer.capacity": 99}, steps=400)
    assert "buffer=mine also differs from buffer=uniform in buffer.capacity (99 against 10)" in warnings(
        tmp_path
    )
    assert "from 200 env steps (buffer=uniform) to 400 (buffer=mine)" in warnings(tmp_path)


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [
        ([7, 8, 9], [1, 2, 3], "too few seeds"),  # one order in 20 looks this good by chance
        ([99], range(60), "too few seeds"),
        ([6, 7, 8, 9], [1, 2, 3, 4], "better"),
        ([1, 2, 3, 4], [6, 7, 8, 9], "worse"),
        ([2, 4, 6, 8, 1e6], [1, 3, 5, 7, 9], "no clear difference"),
        ([500] * 10, [500] * 10, "no clear difference"),
    ],
)
def test_verdicts(tmp_path, ours, theirs, outcome):
    write_group(tmp_path, "uniform", theirs)
    write_group(tmp_path, "mine", ours)
    assert outcomes(tmp_path) == {"buffer=mine": outcome}


def test_more_comparisons_need_more_evidence(tmp_path):
    write_group(tmp_path, "uniform", [1, 2, 3, 4])
    write_group(tmp_path, "mine", [6, 7, 8, 9])
    write_group(tmp_path, "other", [1, 2, 3, 4])
    found, _ = analysed(tmp_path).verdicts.values()
    assert (found.outcome, found.p_value, found.seeds_needed) == ("too few seeds", pytest.approx(4 / 70), 5)


def test_copies_of_a_run_are_one_seed(tmp_path):
    write_group(tmp_path / "a", "uniform", [1, 2])
    write_group(tmp_path / "a", "mine", [8, 9])
    for name in ("b", "c"):
        shutil.copytree(tmp_path / "a", tmp_path / name)
    assert outcomes(tmp_path) == {"buffer=mine": "too few seeds"}
    assert wording.count(analysed(tmp_path).runs) == "4 of 12 runs finished and are scored (8 duplicate)."


def test_each_group_meets_the_baseline_with_its_other_settings(tmp_path):
    for buffer in ("uniform", "mine"):
        for lr in (0.001, 0.01):
            write_group(tmp_path, buffer, [1], {"agent.lr": lr})

    def pairs(choice):
        verdicts = analysed(tmp_path, choice).verdicts
        return [(*group.settings.values(), *v.baseline.settings.values()) for group, v in verdicts.items()]

    assert pairs(None) == [("mine", lr, "uniform", lr) for lr in ("0.001", "0.01")]
    assert pairs("agent.lr=1e-3") == [(name, "0.01", name, "0.001") for name in ("mine", "uniform")]
    assert [pair[2:] for pair in pairs("buffer=mine agent.lr=0.01")] == [("mine", "0.01")] * 3
    with pytest.raises(HarnessError, match="Did you mean 'buffer=mine'"):
        pairs("buffer=mien")
    with pytest.raises(HarnessError, match="Every group has agent=dqn"):
        pairs("agent=dqn")


def test_groups_on_different_envs_are_not_compared(tmp_path):
    write_group(tmp_path, "uniform", range(5))
    write_group(tmp_path, "mine", range(10, 15), {"env.id": "Other-v0"})
    assert outcomes(tmp_path) == {"buffer=mine": "not comparable"}


def test_area_threshold_speed_and_diagnostics(tmp_path):
    for seed, curve in enumerate([[0, 10, 10], [0, 0, 10], [0, 4, 2]]):
        write_run(tmp_path, seed, curve[-1], curve=curve, reward_threshold=10, steps_per_second=10**seed)
    [row] = analysed(tmp_path).rows["CartPole-v1"]
    assert row.area == pytest.approx(np.mean([7.5, 2.5, 2.5]))
    assert (row.to_threshold, row.reached, row.speed) == (200, 2, 10)
    assert row.diagnostics == {"buffer/fill": 0.5}
    write_run(tmp_path, 3, 0, reward_threshold=10)
    assert analysed(tmp_path).rows["CartPole-v1"][0].to_threshold == math.inf


def test_envs_are_normalised_before_they_are_pooled(tmp_path):
    for buffer, a, b in (("uniform", 0, -900), ("mine", 50, -100)):
        write_group(tmp_path, buffer, [a] * 3, {"env.id": "A-v0"}, reference_scores=[-50, 150])
        write_group(tmp_path, buffer, [b] * 3, {"env.id": "B-v0"}, curve=[-1700, b])
    write_group(tmp_path, "partial", [0], {"env.id": "A-v0"})
    base, mine = analysed(tmp_path).rows[ALL]
    assert (base.final.value, mine.final.value) == pytest.approx(((0.25 + 0.5) / 2, (0.5 + 1) / 2))
    assert outcomes(tmp_path)["buffer=mine"] == "better"
    assert "lack of a score on one: buffer=partial" in warnings(tmp_path)
