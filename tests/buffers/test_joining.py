"""Parts joined with +: their keys, what is refused, and random combinations against the kit's plain model."""

import numpy as np
import pytest
from buffer_helpers import episodes, everything, reloaded, small

from harness import HarnessError
from harness.buffers import Part, RingBuffer, Selection, Unsupported
from harness.buffers.combined import Combined
from harness.buffers.ere import Ere
from harness.kit import checks
from harness.kit.subject import Subject
from harness.registry import BUFFERS

SAMPLERS = ["uniform", "prioritized", "lap", "pser", "reaper", "relo", "graph", "episodic"]
OTHERS = ["ere", "combined", "laber", "attentive", "hindsight", "pal"]
REMOVERS = ["reservoir", "surprise", "coverage"]
NEED_THE_RING = {"pser", "reaper", "graph", "episodic", "hindsight"}


@pytest.fixture
def register(monkeypatch):
    for name in BUFFERS.names():
        BUFFERS.get(name)
    monkeypatch.setattr(BUFFERS, "_classes", dict(BUFFERS._classes))
    return BUFFERS.register


@pytest.mark.parametrize("seed", range(25))
def test_a_random_combination_gives_right_rows_and_resumes_or_is_refused(seed):
    rng = np.random.default_rng(seed)
    names = [*rng.choice(SAMPLERS, rng.integers(2)), *rng.choice(OTHERS, rng.integers(1, 4), replace=False)]
    names = rng.permutation([*names, *rng.choice(REMOVERS, rng.integers(2))]).tolist()
    values = {"min_window": 3, "eta": 0.99, "cycle": 3} if "ere" in names else {}
    if set(names) & set(REMOVERS) and set(names) & NEED_THE_RING:
        with pytest.raises(Unsupported, match=r"keeps rows without their neighbours\. Use "):
            Subject("+".join(names), values)
        return
    subject = Subject("+".join(names), values)
    setting = {name: int(rng.integers(1, 4)) for name in ("num_envs", "n_step", "frame_stack")}
    trial = subject.trial(fields=True, observation="Dict", **setting)
    for _ in range(30):
        trial.train(1)
        batch = trial.buffer.sample(8)
        trial.verify(batch)
        assert np.isin(batch.ids, trial.buffer.ids()).all()
    checks.save_and_load(subject)


def test_a_key_goes_to_the_part_that_takes_it():
    buffer = small("pser+ere", alpha=0.25, pser={"eta": 0.1}, **{"ere.eta": 0.9})
    assert (buffer.parts["pser"].priorities.alpha, buffer.parts["pser"].eta) == (0.25, 0.1)
    assert buffer.parts["ere"].eta == 0.9


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("pser+ere", {"eta": 0.5}, r"buffer\.pser\.eta=0\.5 or buffer\.ere\.eta=0\.5"),
        ("prioritized+ere", {"alfa": 1}, r"Did you mean 'buffer\.alpha'"),
        ("prioritized+ere", {"ere": {"capacity": 5}}, "share one store"),
        ("prioritized+lap+ere", {}, r"Use prioritized\+ere or lap\+ere"),
        ("reservoir+surprise", {}, "are removers"),
        ("sequential+reservoir", {}, "Use sequential or reservoir"),
        ("ere+ere", {}, "twice"),
        ("ere+", {}, "empty part"),
        ("ere+laber", {}, "scorer="),
    ],
)
def test_what_cannot_work_is_refused_with_what_would(name, keys, message):
    with pytest.raises(HarnessError, match=message):
        small(name, **keys)


def test_inheriting_from_two_parts_is_refused_since_one_would_be_lost():
    with pytest.raises(HarnessError, match="would lose one"):
        type("Both", (Ere, Combined), {})


def test_each_refiner_wraps_what_is_to_its_left():
    keys = {"eta": 0.1, "min_window": 2, "cycle": 1000}
    for name, newest_last in (("ere+combined", True), ("combined+ere", True), ("ere", False)):
        buffer = small(name, **keys)
        episodes(buffer, [16])
        ids = np.array([buffer.sample(4).ids for _ in range(50)])[2:]
        assert set(ids.ravel()) == {14, 15}
        assert (ids[:, -1] == 15).all() == newest_last


def test_a_refiner_keeps_the_samplers_weights():
    buffer = small("prioritized+combined", alpha=1, beta=1, eps=0)
    episodes(buffer, [3])
    buffer.update_priorities(range(3), [1, 2, 4])
    batch = buffer.sample(100)
    assert batch.weight == pytest.approx(np.array([1, 0.5, 0.25])[batch.ids])


def test_a_ring_buffer_plugin_joins_and_is_held_to_a_range(register):
    @register("odd")
    class Odd(RingBuffer):
        def select(self, n, progress):
            return Selection(self.rng.integers(self.store.start // 2, self.store.end // 2, n) * 2 + 1)

    buffer = small("odd+ere", eta=0.1, min_window=6)
    episodes(buffer, [16])
    buffer.sample(1)
    assert set(buffer.sample(200).ids) == {11, 13, 15}
    with pytest.raises(Unsupported, match=r"no store\.start"):
        episodes(under_remover := small("odd+reservoir"), [4])
        under_remover.sample(1)


def test_a_remover_keeps_whole_returns_in_bounded_memory(register):
    @register("keep_first")
    class KeepFirst(Part):
        def victims(self, n):
            return np.full(n, -1)

    buffer = small("keep_first", capacity=2, n_step=3)
    for t in range(5):
        buffer.add([t], [0], [2.0**t], [t + 1], [False], [False])
    size = buffer.nbytes
    episodes(buffer, [2000], first=5)
    rows = everything(buffer)  # the steps that complete their returns were never kept
    assert (rows.reward.tolist(), rows.next_obs.tolist()) == ([3, 6], [3, 4])
    assert buffer.nbytes == size


def test_a_nested_state_comes_back_as_it_was(register, tmp_path):
    @register("nested")
    class Nested(RingBuffer):
        kept = None

        def state(self):
            return {"stats": {"counts": np.arange(3), 7: (1.5, None, "text")}}

        def restore(self, state):
            self.kept = state["stats"]

    kept = reloaded(small("nested"), small("nested"), tmp_path).kept
    assert (kept["counts"].tolist(), kept[7]) == ([0, 1, 2], (1.5, None, "text"))
