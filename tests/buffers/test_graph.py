import numpy as np
import pytest
from buffer_helpers import NUMBER, episodes, small, step
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from harness import HarnessError
from harness.buffers import Spec, Unsupported, make


def converge(buffer):
    for _ in range(10):
        buffer.sample(200)


def test_one_sweep_solves_a_chain():
    buffer = small("graph", gamma=0.9, capacity=100)
    for state in range(50):
        step(buffer, state, reward=state == 49, terminated=state == 49)
    assert [buffer.node(state).value for state in range(50)] == pytest.approx(0.9 ** np.arange(50)[::-1])


def test_outcomes_are_weighted_by_their_counts():
    buffer = small("graph")
    step(buffer, 1, 9, reward=8, terminated=True)
    for next_obs, reward in ((1, 0), (1, 2), (1, 4), (2, 10)):
        step(buffer, 0, next_obs, action=2, reward=reward, truncated=True)
    step(buffer, 0, 0, action=0, reward=-1)
    converge(buffer)
    best = (3 * (2 + 0.5 * 8) + 10) / 4
    node = buffer.node(0)
    assert (node.value, node.q) == (best, {0: -1 + 0.5 * best, 2: best})
    assert sorted((edge.next_obs, edge.visits, edge.reward) for edge in node.edges) == [
        (0, 1, -1),
        (1, 3, 2),
        (2, 1, 10),
    ]
    assert [edge.obs for edge in buffer.node(9).parents] == [1]
    batch = buffer.sample(50)
    row = batch.obs.tolist().index(0)
    assert batch.extras["graph_q"][row].tolist() == [2.5, 0, 7]
    assert batch.extras["graph_seen"][row].tolist() == [True, False, True]
    assert buffer.metrics() == {"graph_nodes": 4, "graph_edges": 4, "graph_density": 1.5}


def test_the_value_is_the_best_seen_action_even_when_negative():
    buffer = small("graph")
    step(buffer, 0, reward=-2, terminated=True)
    step(buffer, 5, terminated=True)
    batch = buffer.sample(20)
    assert buffer.node(0).value == -2
    assert (batch.extras["graph_changed"] == (batch.obs == 0)).all()


def test_after_eviction_it_equals_a_graph_of_the_live_rows():
    buffer, rebuilt = small("graph", capacity=4), small("graph", capacity=4)
    for t in range(15):
        for each in (buffer, rebuilt) if t >= 11 else (buffer,):
            step(each, t % 6, (t + 1) % 6, reward=t, terminated=t % 6 == 5)
        assert buffer.sample(8).ids.min() > t - 4
    converge(buffer), converge(rebuilt)
    assert buffer.metrics() == rebuilt.metrics()
    for state in (5, 0, 1, 2, 3):
        assert buffer.node(state) == rebuilt.node(state)
    with pytest.raises(HarnessError, match="No stored transition"):
        buffer.node(4)


def test_memory_is_bounded_when_no_state_recurs():
    buffer = small("graph", capacity=8)
    for t in range(200):
        step(buffer, 2 * t)
    assert buffer.metrics()["graph_nodes"] == 16


def test_equal_values_are_one_node_whatever_their_layout():
    buffer = make("graph", Spec(Box(-9, 9, (2, 2)), Discrete(2)))
    grid = np.array([[[0.0, 1], [2, 3]]], np.float32)
    for same in (grid, np.asfortranarray(grid), grid.astype(float), np.where(grid == 0, -0.0, grid)):
        buffer.add(same, [0], [0], grid + 1, [False], [True])
    assert buffer.metrics()["graph_nodes"] == 2


def test_termination_belongs_to_the_edge():
    buffer = small("graph")
    step(buffer, 1, reward=8, terminated=True)
    step(buffer, 0, 1, action=0, terminated=True)
    step(buffer, 0, 1, action=1, truncated=True)
    step(buffer, 0, 1, action=2, truncated=True)
    step(buffer, 0, 1, action=2, terminated=True)
    assert buffer.node(0).q == {0: 0, 1: 4, 2: 2}


@pytest.mark.parametrize(
    ("params", "nodes"),
    [
        ({}, 4),
        ({"resolution": 1}, 2),
        ({"key": lambda obs: ("sign", obs > 0)}, 2),
        ({"key": "math:floor"}, 3),
    ],
)
def test_continuous_observations_merge_by_resolution_or_key(params, nodes):
    buffer = small("graph", **params)
    step(buffer, -0.1, 0.9)
    step(buffer, 0.1, 1.1)
    assert buffer.metrics()["graph_nodes"] == nodes


def test_actions_must_be_discrete_and_are_numbered():
    with pytest.raises(Unsupported, match="discrete actions"):
        make("graph", Spec(NUMBER, Box(-1, 1, (1,))))
    buffer = make("graph", Spec(NUMBER, MultiDiscrete([2, 3], start=[1, 0])))
    step(buffer, 0, action=[2, 1])
    assert buffer.sample(1).extras["graph_seen"].nonzero()[1] == [4]


def test_set_reaches_the_graph():
    buffer = small("graph")
    episodes(buffer, [2])
    buffer.set([1], reward=6)
    converge(buffer)
    buffer.set([0], action=2)
    assert buffer.node(0).q == {2: 3}


def test_the_reverse_sweep_walks_back_from_the_end_across_batches():
    buffer = small("graph", reverse_sweep=0.5, capacity=32)
    for state in range(6):
        step(buffer, state, state, action=1)
        step(buffer, state, terminated=state == 5)
    step(buffer, 20)
    swept = np.concatenate([buffer.sample(8).obs[:4] for _ in range(3)])
    assert swept.tolist() == [5, 4, 3, 2, 1, 0] * 2


def test_the_reverse_sweep_follows_at_most_three_predecessors_but_reaches_all():
    buffer = small("graph", reverse_sweep=1)
    step(buffer, 0, terminated=True)
    for parent in range(10, 16):
        step(buffer, parent, 0)
    sweeps = buffer.sample(400).obs.reshape(100, 4)
    assert (sweeps[:, 0] == 0).all()
    assert set(sweeps[:, 1:].ravel()) == set(range(10, 16))
