"""Layouts with one array for each field and one row for each transition: D4RL, ``.npz`` and BCQ."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from harness.buffers.spec import Field
from harness.datasets import keys, source, stamp
from harness.datasets.arrays import Npy, Table
from harness.datasets.source import ACTION, REWARD, TERMINATED, TRUNCATED, Arrays, Block, Key, Source
from harness.errors import HarnessError

Opener = Callable[[], AbstractContextManager[Table]]


def open_flat(path: Path | str, layout: str, opener: Opener, fields: keys.FieldNames = None) -> Source:
    with opener() as table:
        record = stamp.parse(path, table.record)
        reader = _Reader(path, opener, table.arrays, fields)
        if layout == "bcq" and isinstance(pointer := table.arrays.get("ptr"), Npy):
            reader.oldest = _pointer(path, pointer, reader.length)
    found = Source(path, layout, int(reader.usable.sum()), reader.row_bytes, reader.read, reader.columns)
    found.warnings = reader.warnings
    stamp.apply(record, found)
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
    def __init__(self, path: Path | str, opener: Opener, arrays: Arrays, fields: keys.FieldNames) -> None:
        self.path, self.opener = path, opener
        self.oldest = 0
        self.warnings: list[str] = []
        roles = keys.resolve(path, arrays, fields)
        self.linked = "next_obs" in roles
        self.names = self._core_names(arrays, roles)
        flag_names = {role: self._single(arrays, roles[role]) for role in keys.FLAGS if role in roles}
        used = [*self.names.values(), *flag_names.values()]
        self.length = self._common_length(arrays, used)
        self.row_bytes = source.row_bytes(*(arrays[name] for name in used))
        largest = max(used, key=lambda name: source.row_bytes(arrays[name]))
        # The flags and their masks are held whole; the rest is streamed, and may be taken in part.
        declared = f"'{largest}' declares shape {arrays[largest].shape}: even the flags and one row"
        source.check_memory(path, declared, 8 * self.length + self.row_bytes)
        self._find_ends({role: self._flags(arrays, name) for role, name in flag_names.items()}, roles)
        self._find_columns(arrays, roles, used)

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

    def _find_ends(self, flags: dict[str, np.ndarray], roles: Mapping[str, str]) -> None:
        truncated = flags.get("truncated", np.zeros(self.length, bool))
        if "terminated" in flags or "not_done" in flags:
            terminated = flags["terminated"] if "terminated" in flags else ~flags["not_done"]
        else:  # "done" is either kind of end
            terminated = flags["done"] & ~truncated
        if "done" in flags:
            truncated = truncated | (flags["done"] & ~terminated)
        if len(flags) == 1:
            self._suspect_time_limit(terminated, roles[next(iter(flags))])
        self.usable = np.ones(self.length, bool)
        if not self.linked:
            self.usable = terminated | ~truncated
            self.usable[-1] = terminated[-1]
            truncated[:-1] |= ~self.usable[1:] & ~terminated[:-1]
            if dropped := int(self.length - self.usable.sum()):
                self.warnings.append(
                    f"It has no next observations, so {dropped:,} of {self.length:,} rows, at a time "
                    "limit or the end of the file, have no successor and are left out."
                )
            if len(flags) == 1:
                self.warnings.append(
                    "It has neither next observations nor timeouts. If a time limit ended any episode, that "
                    "row is wrongly joined to the next episode's first."
                )
        self.terminated, self.truncated = terminated, truncated

    def _suspect_time_limit(self, terminated: np.ndarray, name: str) -> None:
        lengths = np.diff(np.flatnonzero(terminated), prepend=-1)
        if len(lengths) > 2 and lengths[0] > 1 and (lengths == lengths[0]).all():
            self.warnings.append(
                f"'{name}' ends every episode after exactly {lengths[0]} steps, and is read as termination. "
                "If that is a time limit, save it as 'timeouts', so that values bootstrap there."
            )

    def _find_columns(self, arrays: Arrays, roles: Mapping[str, str], used: list[str]) -> None:
        spare = {name: array for name, array in arrays.items() if name not in used and name != "ptr"}
        named = {name.removeprefix("infos/"): name for name in spare if name not in roles.values()}
        named |= {role: name for role, name in roles.items() if role not in keys.ALIASES and name in spare}
        self.column_keys = {
            column: name
            for column, name in named.items()
            if spare[name].dtype.kind in "biuf" and (spare[name].shape or ())[:1] == (self.length,)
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
            return source.close_breaks(blocks)
        paired: list[Key] = [key for key in stored if key[0] == "obs"]
        paired += [("extras", name) for name, column in fields.items() if column.successor]
        return self._link(blocks, [key for key in paired if source.successor(key) not in stored])

    def _blocks(self, stored: Mapping[Key, str]) -> Iterator[Block]:
        names = {key: (name, 0) for key, name in stored.items()}
        with self.opener() as table:
            row_bytes = source.row_bytes(*(table.arrays[name] for name in stored.values()))
            for start, stop in ((self.oldest, self.length), (0, self.oldest)):
                for rows in source.spans(start, stop, row_bytes):
                    arrays = {key: self._slice(table.arrays, name, rows) for key, name in stored.items()}
                    arrays |= {
                        TERMINATED: self.terminated[rows].copy(),
                        TRUNCATED: self.truncated[rows].copy(),
                    }
                    yield Block(arrays, np.arange(rows.start, rows.stop), names)

    def _link(self, blocks: Iterator[Block], paired: list[Key]) -> Iterator[Block]:
        """Take each successor from the next row. A terminal row has none and needs none: it gets its own."""
        for block, following in source.with_following(blocks):
            kept = np.flatnonzero(self.usable[block.rows])
            if not len(kept):
                continue
            arrays = {key: array.take(kept, axis=0) for key, array in block.arrays.items()}
            after = kept + ~arrays[TERMINATED]
            names = dict(block.names)
            for key in paired:
                arrays[source.successor(key)] = reached = block.arrays[key].take(after, axis=0, mode="clip")
                if following is not None and after[-1] == len(block.rows):
                    reached[-1] = following.arrays[key][0]
                names[source.successor(key)] = (names[key][0], 1)
            yield Block(arrays, block.rows[kept], names)
