import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from harness.envs.game2048 import DOWN, LEFT, RIGHT, UP, Game2048
from harness.errors import HarnessError


def at(board, **kwargs):
    env = Game2048(**kwargs)
    env.reset(seed=0, options={"board": board})
    return env


def naive_move(board, action):
    """The rules on face values: turn the board so that the move is leftwards."""
    turns = {LEFT: 0, UP: 1, RIGHT: 2, DOWN: 3}[action]
    rows, score = [], 0
    for row in np.rot90(board, turns).tolist():
        tiles = [tile for tile in row if tile]
        for i in range(len(tiles) - 1):
            if tiles[i] == tiles[i + 1]:
                tiles[i], tiles[i + 1] = 2 * tiles[i], 0
                score += tiles[i]
        rows.append(([tile for tile in tiles if tile] + [0] * 4)[:4])
    return np.rot90(np.array(rows), -turns), score


@pytest.mark.filterwarnings("ignore:.*not having a spec")
@pytest.mark.parametrize("mode", [None, "ansi", "rgb_array"])
def test_passes_gymnasiums_checker(mode):
    check_env(Game2048(render_mode=mode))


@pytest.mark.parametrize(
    ("row", "action", "expected", "reward"),
    [
        ([2, 2, 2, 2], LEFT, [4, 4], 8),
        ([2, 2, 4, 0], LEFT, [4, 4], 4),
        ([2, 2, 2, 0], RIGHT, [2, 4], 4),
        ([0, 32768, 32768, 0], LEFT, [32768, 32768], 0),
    ],
)
def test_a_tile_merges_once_and_the_leading_pair_first(row, action, expected, reward):
    env = at([row, *[[0] * 4] * 3])
    assert env.step(action)[1] == reward
    assert (env.board[0, :2] if action == LEFT else env.board[0, 2:]).tolist() == expected


def test_whole_games_follow_the_rules():
    env, rng, spawned = Game2048(), np.random.default_rng(0), []
    for seed in range(8):
        _, info = env.reset(seed=seed)
        assert np.count_nonzero(env.board) == 2
        terminated = False
        while True:
            before = env.board
            moves = [naive_move(before, action) for action in range(4)]
            legal = [(board != before).any() for board, _ in moves]
            assert info["action_mask"].tolist() == legal
            assert terminated == (not any(legal))
            if terminated:
                break
            action = rng.integers(4)
            expected, score = moves[action]
            assert env.merge_score(action) == score
            obs, reward, terminated, _, info = env.step(action)
            changed = env.board != expected
            assert (reward, changed.sum()) == (score, legal[action])
            assert not expected[changed].any()
            assert (obs == (np.maximum(env.board, 1)[..., None] == 2 ** np.arange(16))).all()
            spawned += env.board[changed].tolist()
    assert set(spawned) == {2, 4}
    assert spawned.count(4) / len(spawned) == pytest.approx(0.1, abs=0.03)


def test_a_pickled_copy_plays_the_same_game():
    env = Game2048()
    env.reset(seed=3)
    copy = pickle.loads(pickle.dumps(env))
    for step in range(40):
        np.testing.assert_equal(env.step(step % 4), copy.step(step % 4))


def test_rendering_shows_the_tiles():
    board = np.array([0, *2 ** np.arange(1, 16)]).reshape(4, 4)
    assert at(board, render_mode="ansi").render().split() == [".", *map(str, board.flat[1:])]
    cells = at(board, render_mode="rgb_array").render().reshape(4, 96, 4, 96, 3).swapaxes(1, 2)
    assert len({cell.tobytes() for row in cells for cell in row}) == 16


def test_bad_boards_and_actions_are_refused():
    with pytest.raises(HarnessError, match="power of two"):
        at(np.full((4, 4), 3))
    with pytest.raises(HarnessError, match="0, 1, 2 or 3"):
        at(np.full((4, 4), 2)).step(4)
