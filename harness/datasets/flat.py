"""Layouts with one array for each field and one row for each transition: D4RL, ``.npz`` and BCQ."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from harness.buffers.spec import Field
from harness.buffers.store import memory
from harness.datasets import keys, source, stamp
from harness.datasets.arrays import Npy, Table
from harness.datasets.ends import Ends
from harness.datasets.regroup import regroup
from harness.datasets.source import ACTION, LAST, REWARD, TERMINATED, TRUNCATED, Arrays, Block, Key, Source
from harness.errors import HarnessError

Opener = Callable[[], AbstractContextManager[Table]]


_SURELY_UNFILLED = 50  # rows of zeros. In a grid world, a few may be real steps


def open_flat(path: Path | str, layout: str, opener: Opener, fields: keys.FieldNames = None) -> Source:
    with opener() as table:
        record = stamp.parse(path, table.record)
        roles = keys.resolve(path, table.arrays, fields)
        if record:  # our own flags say it all, and any other array is an extra column
            roles = {role: name for role, name in roles.items() if role not in keys.MARKS}
        if regrouped := regroup(path, table.arrays, roles):
            found = open_arrays(
                path, layout, regrouped.arrays, regrouped.roles, regrouped.rows, {}, padded=True
            )
        else:
            reader = _Reader(path, opener, table.arrays, roles, {}, padded=not record and layout != "memory")
            if layout == "bcq" and isinstance(pointer := table.arrays.get("ptr"), Npy):
                reader.oldest = min(_pointer(path, pointer, reader.stored), reader.length)
            found = reader.source(layout)
    found.warnings += keys.near_misses(fields)
    stamp.apply(record, found)
    return found


def open_arrays(
    path: Path | str,
    layout: str,
    arrays: Arrays,
    roles: Mapping[str, str],
    rows: np.ndarray,
    shown: Mapping[str, str],
    padded: bool = False,
) -> Source:
    """Arrays made from a file. Messages give the file's ``rows``, and each key as ``shown``."""
    reader = _Reader(path, lambda: contextlib.nullcontext(Table(arrays)), arrays, roles, shown, padded)
    found = reader.source(layout)
    found.read = lambda fields: (block._replace(rows=rows[block.rows]) for block in reader.read(fields))
    found.columns.pop(roles.get("episode_start" if shown else "episode", ""), None)
    return found


def _pointer(path: Path | str, array: Npy, length: int) -> int:
    value = (
        array.whole.item() if array.dtype.kind in "iuf" and math.prod(array.shape) == 1 else "not a number"
    )
    if isinstance(value, str) or not 0 <= value <= length or value != int(value):
        raise HarnessError(
            f"{path}: 'ptr' is {value}. It must be the oldest row's index, from 0 to {length}."
        )
    return int(value)


class _Reader:
    def __init__(
        self,
        path: Path | str,
        opener: Opener,
        arrays: Arrays,
        roles: Mapping[str, str],
        shown: Mapping[str, str],
        padded: bool,  # whether the file may end in rows that were never filled
    ) -> None:
        self.path, self.opener, self.shown = path, opener, shown
        self.oldest = 0
        self.warnings: list[str] = []
        self.linked = "next_obs" in roles
        self.names = self._core_names(arrays, roles)
        flag_names = {role: roles[role] for role in keys.FLAGS if role in roles}
        if flag_names.get("terminated") == keys.LAST and keys.LAST not in arrays:
            del flag_names["terminated"]
        flag_names = {role: self._single(arrays, name) for role, name in flag_names.items()}
        used = [*self.names.values(), *flag_names.values()]
        self.length = self.stored = self._common_length(arrays, used)
        self.row_bytes = source.row_bytes(*(arrays[name] for name in used))
        largest = max(used, key=lambda name: source.row_bytes(arrays[name]))
        # The flags and their masks are held whole; the rest is streamed, and may be taken in part.
        declared = f"'{largest}' declares shape {arrays[largest].shape}: even the flags and one row"
        source.check_memory(path, declared, 8 * self.length + self.row_bytes)
        flags = {role: self._flags(arrays, name) for role, name in flag_names.items()}
        marks = self._marks(arrays, roles, needed=not flags)
        if padded and self.length * self.row_bytes < memory.available():  # a larger file is never read whole
            self._drop_padding(arrays, list(flags.values()))
        self.ends = Ends(
            {role: values[: self.length] for role, values in (flags | marks).items()},
            {role: shown.get(role, name) for role, name in roles.items()},
            self.linked,
        )
        self.warnings += self.ends.warnings
        self._find_columns(arrays, roles, used)

    def source(self, layout: str) -> Source:
        rows = int(self.ends.usable.sum())
        return Source(
            self.path, layout, rows, self.row_bytes, self.read, self.columns, warnings=self.warnings
        )

    def _single(self, arrays: Arrays, name: str) -> str:
        if name not in arrays:
            raise HarnessError(f"{self.path}: '{name}' is a group of arrays. It must be one array.")
        return name

    def _core_names(self, arrays: Arrays, roles: Mapping[str, str]) -> dict[Key, str]:
        names: dict[Key, str] = {}
        for name in keys.members(arrays, roles["obs"]):
            inner = name.removeprefix(roles["obs"])
            key = ("obs", *source.nested_path(inner))
            names[key] = name
            if self.linked:
                names[source.successor(key)] = following = roles["next_obs"] + inner
                if following not in arrays:
                    raise HarnessError(f"{self.path} has '{name}' but no array '{following}'. It needs both.")
                if len({source.squeezed((arrays[n].shape or ())[1:]) for n in (name, following)}) > 1:
                    raise HarnessError(
                        f"{self.path}: '{following}' has shape {arrays[following].shape}, but '{name}' has "
                        f"{arrays[name].shape}. They must be the same."
                    )
        return {**names, **{key: self._single(arrays, roles[str(key[0])]) for key in (ACTION, REWARD)}}

    def _common_length(self, arrays: Arrays, names: list[str]) -> int:
        for name in names:
            source.check_numbers(self.path, name, arrays[name])
        lengths = {name: int(arrays[name].shape[0]) for name in names}
        usual = max(names, key=lambda name: list(lengths.values()).count(lengths[name]))
        for name, length in lengths.items():
            if length != lengths[usual]:
                raise HarnessError(
                    f"{self.path}: '{name}' has {length:,} rows, but '{usual}' has {lengths[usual]:,}. "
                    "Every array needs one row for each transition."
                )
        if not lengths[usual]:
            raise HarnessError(f"{self.path} holds no transitions: '{usual}' has no rows.")
        return lengths[usual]

    def _slice(self, arrays: Arrays, name: str, rows: slice) -> np.ndarray:
        with source.reading(self.path, f"'{name}', rows {rows.start} to {rows.stop - 1}"):
            return np.asarray(arrays[name][rows])

    def _flags(self, arrays: Arrays, name: str) -> np.ndarray:
        spans = source.spans(0, self.length, source.row_bytes(arrays[name]))
        return np.concatenate(
            [source.flags(self.path, name, self._slice(arrays, name, s), s.start) for s in spans]
        )

    def _marks(self, arrays: Arrays, roles: Mapping[str, str], needed: bool) -> dict[str, np.ndarray]:
        """Beside real flags, an array of such a name may be anything, and is used only if it fits."""
        found = {}
        for role in (role for role in keys.MARKS if role in roles):
            try:
                name = self._single(arrays, roles[role])
                self._common_length(arrays, [self.names[REWARD], name])
                if role == "episode":
                    found[role] = source.scalars(
                        self.path, name, self._slice(arrays, name, slice(0, self.length))
                    )
                    if (found[role] != np.round(found[role])).any():
                        raise HarnessError(
                            f"{self.path}: '{name}' must hold whole numbers, to name episodes."
                        )
                else:
                    found[role] = self._flags(arrays, name)
            except HarnessError as error:
                if needed:
                    raise
                found.pop(role, None)
                self.warnings.append(
                    f"Not used to find episodes. {str(error).removeprefix(f'{self.path}: ')}"
                )
        return found

    def _drop_padding(self, arrays: Arrays, flags: list[np.ndarray]) -> None:
        """A buffer that was saved before it filled, as Stable-Baselines3's arrays are, ends in zeros."""
        filled = max((int(np.flatnonzero(values)[-1]) + 1 for values in flags if values.any()), default=0)
        for key in sorted(self.names, key=lambda key: key != REWARD):  # the smallest array rules out most
            name = self.names[key]
            if self.length - filled < 2:
                return
            for rows in source.spans(filled, self.length, source.row_bytes(arrays[name])):
                values = self._slice(arrays, name, rows)
                if (used := np.flatnonzero(values.reshape(len(values), -1).any(axis=1))).size:
                    filled = rows.start + int(used[-1]) + 1
        obs = [arrays[name] for key, name in self.names.items() if key[0] == "obs"]
        measured = any(array.dtype.kind == "f" and math.prod(array.shape[1:]) > 1 for array in obs)
        if filled and (empty := self.length - filled) >= (2 if measured else _SURELY_UNFILLED):
            self.length = filled
            self.warnings.append(
                f"Its last {empty:,} rows hold only zeros, as in a buffer that never filled, "
                "and are left out."
            )

    def _find_columns(self, arrays: Arrays, roles: Mapping[str, str], used: list[str]) -> None:
        spare = {name: array for name, array in arrays.items() if name not in used and name != "ptr"}
        named = {name.removeprefix("infos/"): name for name in spare if name not in roles.values()}
        named |= {roles[role]: roles[role] for role in keys.MARKS if roles.get(role) in spare}
        named |= {role: name for role, name in roles.items() if role not in keys.ALIASES and name in spare}
        self.column_keys = {
            column: name
            for column, name in named.items()
            if spare[name].dtype.kind in "biuf" and (spare[name].shape or ())[:1] == (self.stored,)
        }
        self.columns: dict[str, Field] = {}
        for column, name in self.column_keys.items():
            if not (column.startswith("next_") and column[5:] in self.column_keys):
                paired = f"next_{column}" in self.column_keys or (column == "action_mask" and not self.linked)
                self.columns[column] = Field(spare[name].shape[1:], spare[name].dtype.name, paired)
        if unread := [name for name in spare if name not in self.column_keys.values()]:
            self.warnings.append(
                f"Not read, as they are not one row of numbers a transition: {', '.join(unread)}."
            )

    def read(self, fields: Mapping[str, Field]) -> Iterator[Block]:
        stored = dict(self.names)
        stored |= {
            ("extras", n): self.column_keys[n] for n in source.column_names(fields) if n in self.column_keys
        }
        blocks = self._blocks(stored)
        if self.linked:
            blocks = source.close_breaks(blocks, self.ends.goes_on)
        else:
            paired: list[Key] = [key for key in stored if key[0] == "obs"]
            paired += [("extras", name) for name, column in fields.items() if column.successor]
            blocks = self._link(blocks, [key for key in paired if source.successor(key) not in stored])
        for block in blocks:
            if self.ends.goes_on:
                block.arrays[LAST] = block.arrays[TRUNCATED].copy()
            yield block

    def _blocks(self, stored: Mapping[Key, str]) -> Iterator[Block]:
        names = {key: (self.shown.get(name, name), 0) for key, name in stored.items()}
        with self.opener() as table:
            row_bytes = source.row_bytes(*(table.arrays[name] for name in stored.values()))
            for start, stop in ((self.oldest, self.length), (0, self.oldest)):
                for rows in source.spans(start, stop, row_bytes):
                    arrays = {key: self._slice(table.arrays, name, rows) for key, name in stored.items()}
                    arrays |= {
                        TERMINATED: self.ends.terminated[rows].copy(),
                        TRUNCATED: self.ends.truncated[rows].copy(),
                    }
                    yield Block(arrays, np.arange(rows.start, rows.stop), names)

    def _link(self, blocks: Iterator[Block], paired: list[Key]) -> Iterator[Block]:
        """Take each successor from the next row. A final terminal row needs none: it gets its own."""
        for block, following in source.with_following(blocks):
            kept = np.flatnonzero(self.ends.usable[block.rows])
            if not len(kept):
                continue
            arrays = {key: array.take(kept, axis=0) for key, array in block.arrays.items()}
            after = kept + ~(arrays[TERMINATED] & (arrays[TRUNCATED] | (not self.ends.goes_on)))
            names = dict(block.names)
            for key in paired:
                arrays[source.successor(key)] = reached = block.arrays[key].take(after, axis=0, mode="clip")
                if following is not None and after[-1] == len(block.rows):
                    reached[-1] = following.arrays[key][0]
                names[source.successor(key)] = (names[key][0], 1)
            yield Block(arrays, block.rows[kept], names)
