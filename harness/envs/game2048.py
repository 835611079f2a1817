"""The sliding-tile game 2048, with a mask of the legal moves."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from harness.errors import HarnessError

LEFT, RIGHT, UP, DOWN = range(4)
_CHANNELS = 16
_ONE_HOT = np.eye(_CHANNELS, dtype=np.uint8)
_ROWS = tuple(slice(4 * i, 4 * i + 4) for i in range(4))
_COLUMNS = tuple(slice(i, 16, 4) for i in range(4))
_MASKS = np.array([[legal >> move & 1 for move in range(4)] for legal in range(16)], np.int8)


class _Line(NamedTuple):
    """What becomes of four cells when they slide towards the first, and towards the last."""

    slid: tuple[bytes, bytes]
    score: int  # the same either way
    movable: int  # one bit for each way


def _slide(cells: bytes) -> tuple[bytes, int]:
    tiles, out, score = [tile for tile in cells if tile], [], 0
    while tiles:
        tile = tiles.pop(0)
        if tiles and tiles[0] == tile and tile < _CHANNELS - 1:
            tile = tiles.pop(0) + 1
            score += 1 << tile
        out.append(tile)
    return bytes(out).ljust(4, b"\0"), score


@functools.cache  # a table filled on demand: games meet few of the 65,536 lines
def _line(cells: bytes) -> _Line:
    first, score = _slide(cells)
    last = _slide(cells[::-1])[0][::-1]
    return _Line((first, last), score, (first != cells) | (last != cells) << 1)


class Game2048(gym.Env):
    """Actions 0 to 3 slide left, right, up and down. The reward is the sum of the tiles made by merging.

    The observation is one-hot: channel 0 is an empty cell and channel k the tile 2^k, so 32768 merges no
    further. ``info["action_mask"]`` marks the moves that change the board. Any other move does nothing, so
    an agent that ignores the mask needs a time limit. ``reset(options={"board": tiles})`` sets a position.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise HarnessError(f"2048 renders as ansi or rgb_array, not {render_mode!r}.")
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 1, (4, 4, _CHANNELS), np.uint8)
        self.action_space = gym.spaces.Discrete(4)
        self._cells = bytes(16)  # exponents, row by row
        self._legal = 0  # one bit for each move

    @property
    def board(self) -> np.ndarray:
        """The tiles' face values, 0 where a cell is empty."""
        return np.array([1 << k if k else 0 for k in self._cells]).reshape(4, 4)

    def merge_score(self, action: int) -> int:
        """The reward that a move would earn."""
        return sum(_line(self._cells[where]).score for where in (_ROWS if action < UP else _COLUMNS))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        cells = bytearray(16)
        if options and "board" in options:
            faces = [0, *(1 << k for k in range(1, _CHANNELS))]
            board = np.asarray(options["board"])
            if board.shape != (4, 4) or not np.isin(board, faces).all():
                raise HarnessError("A 2048 board is 4 rows of 4 cells, each 0 or a power of two up to 32768.")
            cells[:] = [faces.index(tile) for tile in board.flat]
        else:
            self._spawn(cells)
            self._spawn(cells)
        self._place(cells)
        return self._observe(), self._info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        move, reward = int(action), 0
        if not LEFT <= move <= DOWN:
            raise HarnessError(f"A 2048 action is 0, 1, 2 or 3, not {action!r}.")
        if self._legal >> move & 1:
            cells = bytearray(16)
            for where in _ROWS if move < UP else _COLUMNS:
                slid, score, _ = _line(self._cells[where])
                cells[where] = slid[move & 1]
                reward += score
            self._spawn(cells)
            self._place(cells)
        return self._observe(), float(reward), not self._legal, False, self._info()

    def render(self) -> Any:
        if self.render_mode == "ansi":
            return "".join("".join(f"{tile or '.':>6}" for tile in row) + "\n" for row in self.board.tolist())
        if self.render_mode == "rgb_array":
            return np.vstack([np.hstack([_picture(k) for k in self._cells[row]]) for row in _ROWS])
        return None

    def _spawn(self, cells: bytearray) -> None:
        empty = [index for index, tile in enumerate(cells) if not tile]
        # One draw picks both: its whole part the cell, and its fraction the tile.
        index, fraction = divmod(self.np_random.random() * len(empty), 1)
        cells[empty[int(index)]] = 1 if fraction < 0.9 else 2

    def _place(self, cells: bytearray) -> None:
        self._cells = board = bytes(cells)
        legal = 0
        for row, column in zip(_ROWS, _COLUMNS, strict=True):
            legal |= _line(board[row]).movable | _line(board[column]).movable << 2
        self._legal = legal

    def _observe(self) -> np.ndarray:
        return _ONE_HOT.take(np.frombuffer(self._cells, np.uint8), axis=0).reshape(4, 4, _CHANNELS)

    def _info(self) -> dict[str, Any]:
        return {"action_mask": _MASKS[self._legal].copy()}


# Digits of 5 rows by 3 columns, a row to each octal place, so that drawing needs no font library.
_DIGITS = (0o75557, 0o26227, 0o71747, 0o71717, 0o55711, 0o74717, 0o74757, 0o71111, 0o75757, 0o75717)
_COLOURS = (
    "cdc1b4",
    "eee4da",
    "ede0c8",
    "f2b179",
    "f59563",
    "f67c5f",
    "f65e3b",
    "edcf72",
    "edc53f",
    "3c3a32",
)
_SIDE, _BORDER = 96, 4  # pixels


@functools.cache
def _picture(exponent: int) -> np.ndarray:
    picture = np.full((_SIDE, _SIDE, 3), (187, 173, 160), np.uint8)
    picture[_BORDER:-_BORDER, _BORDER:-_BORDER] = list(bytes.fromhex(_COLOURS[min(exponent, 9)]))
    if exponent:
        shapes = [_DIGITS[int(digit)] for digit in str(1 << exponent)]
        glyphs = [np.array([bit == "1" for bit in f"{shape:015b}"]).reshape(5, 3) for shape in shapes]
        text = np.hstack([np.pad(glyph, ((0, 0), (0, 1))) for glyph in glyphs])[:, :-1]
        scale = min(8, (_SIDE - 4 * _BORDER) // text.shape[1])
        text = text.repeat(scale, 0).repeat(scale, 1)
        top, left = (_SIDE - text.shape[0]) // 2, (_SIDE - text.shape[1]) // 2
        area = picture[top : top + text.shape[0], left : left + text.shape[1]]
        area[text] = (119, 110, 101) if exponent <= 2 else (249, 246, 242)
    return picture
