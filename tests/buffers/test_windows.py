import numpy as np
import pytest
from buffer_helpers import episodes, reloaded, shares, small, step

from harness import HarnessError


def starts(buffer):
    return set(buffer.sample_sequences(200).obs[:, 0].tolist())


def test_full_windows_never_cross_episodes(tmp_path):
    buffer, fresh = (small("sequential", capacity=10, length=3, full_only=True) for _ in range(2))
    episodes(buffer, [2, 1, 3, 4])
    assert starts(buffer) == {3, 6, 7}
    episodes(buffer, [2, 1, 1], first=10)
    assert starts(buffer) == starts(reloaded(buffer, fresh, tmp_path)) == {6, 7}
    episodes(buffer, [2, 1, 3, 4], first=0)
    assert starts(buffer) == starts(reloaded(buffer, fresh, tmp_path)) == {3, 6, 7}


def test_full_only_says_when_there_is_no_whole_window():
    buffer = small("sequential", length=3, full_only=True)
    episodes(buffer, [2, 2])
    with pytest.raises(HarnessError, match="Lower the length"):
        buffer.sample_sequences(1)
    with pytest.raises(HarnessError, match="whole window"):
        small("sequential", length=17, full_only=True)


def test_padding_is_zero_with_id_minus_one():
    buffer = small("sequential", length=3)
    step(buffer, 5, reward=2, action=1)
    batch = buffer.sample_sequences(1)
    assert batch.mask.tolist() == [[True, False, False]]
    assert batch.ids.tolist() == [[0, -1, -1]]
    found = np.concatenate(
        [batch.obs, batch.action, batch.reward, batch.next_obs, batch.discount, batch.weight]
    )
    assert found.T.tolist() == [[5, 1, 2, 6, 0.5, 1], [0] * 6, [0] * 6]


def test_sample_covers_first_and_last_steps_as_often_as_the_rest():
    buffer = small("sequential", length=4)
    episodes(buffer, [6, 1, 3])
    ids = buffer.sample(100_000).ids
    assert shares(ids, 10) == pytest.approx([0.1] * 10, abs=0.005)
    assert (np.diff(ids.reshape(-1, 4)) % 10 == 1).all()


def test_a_windows_priority_mixes_its_largest_and_mean_error():
    buffer = small("sequential", length=2, full_only=True, alpha=1, beta=1)
    episodes(buffer, [3])
    buffer.update_priorities([[0, 1], [2, -1]], [[1, -3], [5, 0]])
    first, second = 0.9 * 3 + 0.1 * 2, 0.9 * 5 + 0.1 * 4
    batch = buffer.sample_sequences(20_000)
    assert shares(batch.ids[:, 0], 2)[0] == pytest.approx(first / (first + second), abs=0.015)
    assert np.unique(batch.weight[batch.ids[:, 0] == 1]) == pytest.approx([first / second])
    assert "priorities" in buffer.provides - small("sequential").provides


def test_episodes_are_equally_likely_whatever_their_length():
    buffer = small("episodic")
    episodes(buffer, [1, 4])
    step(buffer, 5)
    assert shares(buffer.sample(20_000).ids, 6) == pytest.approx([0.5, *[0.125] * 4, 0], abs=0.015)
    assert {tuple(ids) for ids in buffer.sample_episodes(50).ids.tolist()} == {(0, -1, -1, -1), (1, 2, 3, 4)}


def test_a_cut_finishes_an_episode():
    buffer = small("episodic")
    step(buffer, 0)
    assert buffer.metrics()["episodes"] == 0
    buffer.cut()
    assert buffer.metrics()["episodes"] == 1


def test_episode_eviction_never_overfills_or_starves():
    buffer, row, finished = small("episodic", capacity=10), 0, []
    for length in (3, 4, 14, 1, 9, 2, 10, 5):
        for t in range(length):
            step(buffer, row, terminated=t == length - 1)
            row += 1
            finished += [list(range(row - length, row))] * (t == length - 1)
            whole = [ids for ids in finished if ids[0] >= row - 10]
            assert len(buffer) == min(row, 10)
            assert buffer.metrics()["episodes"] == len(whole)
            for ids in buffer.sample_episodes(4).ids:
                assert ids[0] >= 0
                assert not whole or ids[ids >= 0].tolist() in whole
