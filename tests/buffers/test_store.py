import copy
import importlib.util
import logging
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from buffer_helpers import NUMBER, episodes, everything, small, step
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from harness import HarnessError, spaces
from harness.buffers import Field, Spec, Unsupported, make
from harness.buffers.store import batching, memory


def test_n_step_stops_at_the_write_head():
    buffer = small(capacity=4, n_step=3)
    for reward in range(1, 7):
        step(buffer, reward, reward=reward)
    batch = buffer.get([4])
    assert (batch.reward[0], batch.discount[0], batch.next_obs[0]) == (8, 0.25, 7)


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 4), (True, False, 2), (True, True, 2)]
)
def test_n_step_is_cut_short_by_the_episode(terminated, truncated, target):
    buffer = small(n_step=3)
    step(buffer, 0, reward=1)
    step(buffer, 1, reward=2, terminated=terminated, truncated=truncated)
    step(buffer, 2, reward=100)
    batch = buffer.get([0])
    assert batch.reward[0] + batch.discount[0] * 8 == target


def test_the_last_observation_is_kept_and_bootstraps():
    buffer = small()
    step(buffer, 0)
    step(buffer, 1, truncated=True)
    step(buffer, 100)
    assert everything(buffer).next_obs.tolist() == [1, 2, 101]
    assert everything(buffer).discount.tolist() == [0.5] * 3


def test_a_jump_or_a_cut_ends_the_window_and_reads_as_truncated():
    buffer = small(n_step=3)
    step(buffer, 0, reward=1)
    step(buffer, 50, reward=2)
    buffer.cut()
    step(buffer, 51, reward=4)
    assert everything(buffer).reward.tolist() == [1, 2, 4]
    assert buffer.store.transitions(buffer.ids())["truncated"].tolist() == [True, True, False]


def test_stacks_never_span_episodes_and_outlive_their_frames():
    buffer = make("uniform", Spec(Box(0, 99, (2,), np.uint8), Discrete(2), frame_stack=2), capacity=4)
    for obs, next_obs, end in (
        ([1, 1], [1, 2], 0),
        ([1, 2], [2, 3], 1),
        ([7, 7], [7, 8], 0),
        ([7, 8], [8, 9], 0),
    ):
        buffer.add([obs], [0], [0], [next_obs], [end], [0])
    assert everything(buffer).obs.tolist() == [[1, 1], [1, 2], [7, 7], [7, 8]]
    for frame in (8, 9, 10):
        buffer.add([[frame, frame + 1]], [0], [0], [[frame + 1, frame + 2]], [0], [0])
    assert buffer.ids()[0] == 3
    assert everything(buffer).obs[0].tolist() == [7, 8]


def test_a_million_atari_steps_need_under_7_3_gb():
    spec = Spec(Box(0, 255, (4, 84, 84), np.uint8), Discrete(6), frame_stack=4)
    buffer = make("uniform", spec, capacity=2000)
    frames = np.random.default_rng(0).integers(256, size=(204, 84, 84), dtype=np.uint8)
    stacks = frames[np.maximum(np.arange(201)[:, None] + np.arange(-3, 1), 0)]
    for _ in range(12):
        for t in range(200):
            buffer.add(stacks[t, None], [0], [0.0], stacks[t + 1, None], [t == 199], [False])
    assert buffer.nbytes / buffer.capacity < 7300
    assert (buffer.get([2399]).next_obs == stacks[200]).all()


@pytest.mark.parametrize("largest_record", [2**31 - 1, 0])
def test_every_kind_of_space_comes_back_as_it_went_in(largest_record, monkeypatch):
    monkeypatch.setattr(batching, "_LARGEST_RECORD", largest_record)
    parts = Tuple([Discrete(3, start=-1), MultiBinary(3), Box(0, 1, (3,), bool), Box(-1, 1, (), np.float64)])
    space = Dict(a=parts, b=Box(-1, 1, (2, 3), np.float16), c=MultiDiscrete([2, 250], np.uint8), seed=0)
    actions = MultiDiscrete([[2, 3], [4, 5]], seed=0)
    obs = spaces.tree_map(lambda *each: np.array(each), *(space.sample() for _ in range(6)))
    action = np.array([actions.sample() for _ in range(5)])
    before, after = (
        spaces.tree_map(lambda array, rows=rows: array[rows], obs) for rows in (slice(5), slice(1, 6))
    )
    buffer = make("uniform", Spec(space, actions))
    buffer.extend(before, action, np.zeros(5), after, np.zeros(5), np.zeros(5))
    batch = everything(buffer)
    spaces.tree_map(
        lambda a, b: np.testing.assert_array_equal(a, b, strict=True),
        (batch.obs, batch.next_obs, batch.action),
        (before, after, action),
    )


GOOD = {
    "obs": {"x": np.zeros((1, 2)), "n": np.array([1])},
    "action": np.array([0]),
    "reward": np.array([0.0]),
    "next_obs": {"x": np.zeros((1, 2)), "n": np.array([1])},
    "terminated": np.array([False]),
    "truncated": np.array([False]),
    "extras": {"level": np.array([3])},
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": {"x": np.array([[0, np.nan]]), "n": [1]}}, r"^obs\['x'\] holds NaN"),
        ({"next_obs": {"x": [[-np.inf, 0]], "n": [1]}}, r"^next_obs\['x'\] holds NaN or infinity"),
        ({"reward": [1e300]}, "^reward holds NaN or infinity"),
        ({"obs": {"x": np.zeros(2), "n": [1]}}, r"obs\['x'\] has shape \(2,\), but \(1, 2\)"),
        ({"obs": {"x": np.zeros((1, 2))}}, r"obs\['n'\] is missing"),
        ({"obs": {"x": np.zeros((1, 2)), "n": [0]}}, r"obs\['n'\] is outside Discrete\(2, start=1\)"),
        ({"action": np.array([3])}, r"action is outside Discrete\(3\)"),
        ({"action": np.array([0.5])}, "action holds 0.5"),
        ({"action": ["left"]}, "action must be an array of numbers"),
        ({"terminated": np.array([2])}, "terminated holds 2"),
        ({"extras": {"level": np.array([300])}}, r"extras\['level'\] holds 300"),
        ({"extras": None}, r"extras\['level'\] is missing"),
        ({"extras": {"level": [1], "levl": [1]}}, "Did you mean 'level'"),
        ({"priority": [-1]}, "priority must be finite and at least 0"),
    ],
)
@pytest.mark.parametrize("method", ["add", "extend"])
def test_bad_input_names_the_column_and_stores_nothing(method, change, message):
    space = Dict(x=Box(-1, 1, (2,)), n=Discrete(2, start=1))
    buffer = make("uniform", Spec(space, Discrete(3), fields={"level": Field((), "uint8")}), capacity=1)
    buffer.add(**GOOD)
    with pytest.raises(HarnessError, match=message):
        getattr(buffer, method)(**{**GOOD, **change})
    assert buffer.ids().tolist() == [0]
    assert everything(buffer).extras["level"].tolist() == [3]


def test_extend_checks_every_row_before_it_writes_any():
    buffer, zeros = small(capacity=4), np.zeros(10)
    with pytest.raises(HarnessError, match="row 9"):
        buffer.extend(zeros, zeros, [0] * 9 + [np.nan], zeros, zeros, zeros)
    assert len(buffer) == 0


def test_set_changes_only_the_rows_named():
    buffer = small(n_step=2)
    episodes(buffer, [3])
    buffer.set([1, 2], reward=[4, 8], action=2)
    assert everything(buffer).reward.tolist() == [2, 8, 8]
    assert everything(buffer).action.tolist() == [0, 2, 2]
    for bad in ({"obs": 1}, {"reward": np.nan}, {"reward": 0, "action": 3}):
        with pytest.raises(HarnessError):
            buffer.set([1], **bad)
    assert everything(buffer).reward.tolist() == [2, 8, 8]


def test_ids_go_on_growing_after_clear():
    buffer = small()
    step(buffer, 0)
    buffer.clear()
    with pytest.raises(HarnessError, match="empty"):
        buffer.sample(1)
    step(buffer, 1)
    assert buffer.ids().tolist() == [1]
    with pytest.raises(HarnessError, match="Id 0 is not stored"):
        buffer.get([0])


def test_a_deep_copy_is_a_working_buffer_of_its_own():
    buffer = small("prioritized")
    step(buffer, 1)
    other = copy.deepcopy(buffer)
    step(other, 2)
    assert set(other.sample(8).obs) == {1, 2}
    assert set(buffer.sample(8).obs) == {1}


def test_capacity_rounds_down_and_repr_says_what_it_holds():
    buffer = small("sequential", num_envs=3, capacity=10, length=2)
    assert repr(buffer).startswith("Sequential(0 of 9 transitions")
    assert "length=2" in repr(buffer)
    with pytest.raises(HarnessError, match="one step of 3 envs"):
        small(num_envs=3, capacity=2)


def test_unfit_spaces_and_keys_are_refused():
    with pytest.raises(Unsupported, match="Text"):
        Spec(Dict(mission=Text(5)), Discrete(2))
    with pytest.raises(HarnessError, match=r"Did you mean 'buffer\.alpha'"):
        small("prioritized", alfa=1)


def test_memory_stays_flat_once_full():
    buffer = small(capacity=50)
    episodes(buffer, [2] * 100)
    full = buffer.nbytes
    episodes(buffer, [2] * 500)
    assert buffer.nbytes == full


def test_the_size_is_logged_and_a_buffer_that_cannot_fit_is_refused(caplog, tmp_path):
    with caplog.at_level(logging.INFO, "harness"):
        small(capacity=100_000)
    assert "4.00 MB of memory for 100,000 transitions" in caplog.text
    with pytest.raises(HarnessError, match=r"40,000\.00 TB of memory.*buffer\.storage=memmap"):
        small(capacity=10**15)
    with pytest.raises(HarnessError, match=r"TB of disk.*buffer\.directory"):
        small(capacity=10**15, storage="memmap", directory=tmp_path)


def test_a_limit_on_a_parent_cgroup_counts(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "membership").write_text("0::/job/step\n")
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    with pytest.raises(HarnessError, match="is available"):
        make("uniform", Spec(NUMBER, Discrete(2)), capacity=10**6)


def test_buffers_import_neither_torch_nor_hydra():
    code = (
        "import sys, harness.buffers as b; [b.BUFFERS.get(name) for name in b.BUFFERS.names()];"
        "sys.exit('torch' in sys.modules or 'hydra' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_cut_kernel_cache_is_compiled_again(tmp_path):
    source = tmp_path / "own_kernel.py"
    source.write_text(
        "from harness.buffers.store.native import kernel\n\n@kernel\ndef twice(x):\n    return 2 * x\n"
    )

    def call():
        spec = importlib.util.spec_from_file_location("own_kernel", source)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        with mock.patch.dict(sys.modules, own_kernel=module):
            return module.twice(4)

    for suffix in ("nbc", "nbi"):
        assert call() == 8
        [file] = tmp_path.glob(f"__pycache__/*.{suffix}")
        file.write_bytes(file.read_bytes()[:40])
    assert call() == 8
