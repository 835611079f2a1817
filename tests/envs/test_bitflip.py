import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from harness.envs.bitflip import BitFlip
from harness.errors import HarnessError


def test_passes_gymnasiums_checker():
    check_env(BitFlip(), skip_render_check=True)


@pytest.mark.parametrize("bits", [1, 2, 15])
def test_flipping_the_wrong_bits_reaches_the_goal(bits):
    env = BitFlip(bits)
    for seed in range(10):
        first, _ = env.reset(seed=seed)
        wrong = np.flatnonzero(first["observation"] != first["desired_goal"])
        steps = [env.step(bit)[1:] for bit in wrong]
        assert steps[:-1] == [(-1, False, False, {"is_success": False})] * (len(wrong) - 1)
        assert steps[-1] == (0, True, False, {"is_success": True})
        assert (first["achieved_goal"] != first["desired_goal"]).sum() == len(wrong)


def test_an_episode_is_truncated_after_as_many_steps_as_bits():
    env = BitFlip()
    for seed in range(2):
        env.reset(seed=seed)
        assert [env.step(0)[2:4] for _ in range(15)] == [(False, False)] * 14 + [(False, True)]


def test_goal_functions_take_one_goal_or_a_batch():
    env, achieved, desired = BitFlip(2), [[0, 1], [1, 1]], [[0, 1], [0, 1]]
    assert env.compute_reward(achieved, desired, {}).tolist() == [0, -1]
    assert env.compute_terminated(achieved, desired, {}).tolist() == [True, False]
    assert env.compute_reward(achieved[1], desired[1], {}) == -1


def test_bad_sizes_and_actions_are_refused():
    with pytest.raises(HarnessError, match="bits must be at least 1"):
        BitFlip(0)
    with pytest.raises(HarnessError, match="from 0 to 2"):
        BitFlip(3).step(-1)
