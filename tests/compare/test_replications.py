from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from benchmarks import replications
from harness import buffers, plugins


def test_the_cliffwalk_memory_is_the_papers():
    memory = list(replications.cliffwalk_memory(5, np.random.default_rng(0)))
    assert len(memory) == 2**6 - 2
    assert [row for row in memory if row[2]] == [(4, 0, 1.0, 0, True)]
    assert sum(row[-1] for row in memory) == 2**5


def test_priorities_speed_the_cliffwalk_up():
    uniform, proportional = (
        np.median([replications.cliffwalk_updates(method, 7, seed) for seed in range(3)])
        for method in ("uniform", "proportional")
    )
    assert proportional < uniform / 2


def test_the_authors_reaper_gives_the_weight_of_one_to_the_buffers_least_likely_row():
    plugins.load([str(Path(replications.__file__).with_name("authors_reaper.py"))])
    spec = buffers.Spec(Discrete(3), Discrete(2))
    buffer = buffers.make("authors_reaper", spec, capacity=8, alpha=1, omega=1, beta=1, eps=1e-12)
    for step in range(2):
        buffer.add([step], [0], [0.0], [step + 1], [step == 1], [False])
    buffer.update_priorities([0, 1], [1, 999])  # the priorities are 1 / 1000 and 999
    batch = buffer.sample(1)
    assert (batch.ids.tolist(), batch.weight.tolist()) == ([1], [pytest.approx(1e-3 / 999)])
