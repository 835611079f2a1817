import numpy as np
import pytest
from buffer_helpers import small
from gymnasium.spaces import Box, Dict, Discrete

from harness.buffers import Spec, Unsupported, make

SPACE = Dict(achieved_goal=Box(0, 99, (1,)), desired_goal=Box(0, 99, (1,)))


def reached(achieved, desired, info):
    return (achieved == desired).all(-1)


def reward(achieved, desired, info):
    return reached(achieved, desired, info) - 1.0


def walked(*, n_step=1, terminated=reached, compute_reward=reward, **params):
    """Holds an episode that achieves 0, 1, 2, 3, lying across the ring's end between two others."""
    spec = Spec(
        SPACE, Discrete(2), 1, 0.5, n_step, compute_reward=compute_reward, compute_terminated=terminated
    )
    buffer = make("hindsight", spec, capacity=5, **{"relabel": 1, **params})
    for first, length in ((10, 4), (0, 3), (20, 1)):
        for t in range(first, first + length):
            obs, next_obs = ({"achieved_goal": [[at]], "desired_goal": [[99]]} for at in (t, t + 1))
            buffer.add(obs, [0], [-1], next_obs, [False], [t == first + length - 1])
    return buffer


def outcomes(buffer, start):
    """Every (goal, reward, discount, next achieved goal) seen for the step from ``start``."""
    batch = buffer.sample(500)
    assert (batch.obs["desired_goal"] == batch.next_obs["desired_goal"]).all()
    rows = np.column_stack(
        [batch.obs["desired_goal"], batch.reward, batch.discount, batch.next_obs["achieved_goal"]]
    )
    return set(map(tuple, rows[batch.obs["achieved_goal"][:, 0] == start].tolist()))


@pytest.mark.parametrize(("strategy", "goals"), [("final", {3}), ("future", {2, 3}), ("episode", {1, 2, 3})])
def test_goals_come_from_the_right_steps(strategy, goals):
    assert {row[0] for row in outcomes(walked(strategy=strategy), 1)} == goals


def test_reward_and_termination_are_recomputed():
    assert outcomes(walked(), 1) == {(2, 0, 0, 2), (3, -1, 0.5, 2)}
    assert outcomes(walked(terminated=None), 1) == {(2, 0, 0.5, 2), (3, -1, 0.5, 2)}


def test_an_n_step_return_stops_where_the_new_goal_is_reached():
    assert outcomes(walked(n_step=3), 0) == {(1, 0, 0, 1), (2, -1, 0, 2), (3, -1.5, 0, 3)}


def test_functions_that_take_no_batch_are_called_row_by_row():
    buffer = walked(
        terminated=lambda a, d, info: bool((a == d).all()),
        compute_reward=lambda a, d, info: 0 if a == d else -1,
    )
    assert outcomes(buffer, 1) == {(2, 0, 0, 2), (3, -1, 0.5, 2)}


def test_only_a_share_is_relabelled_and_the_store_keeps_the_true_goal():
    buffer = walked(relabel=0.8)
    assert (buffer.sample(5000).obs["desired_goal"] != 99).mean() == pytest.approx(0.8, abs=0.03)
    assert (buffer.get(buffer.ids()).obs["desired_goal"] == 99).all()


def test_it_needs_a_goal_env():
    with pytest.raises(Unsupported, match="achieved_goal"):
        small("hindsight")
    with pytest.raises(Unsupported, match="compute_reward"):
        make("hindsight", Spec(SPACE, Discrete(2)))
