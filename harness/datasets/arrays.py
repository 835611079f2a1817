"""Named arrays in HDF5, ``.npz`` and ``.npy`` files, read a slice at a time."""

from __future__ import annotations

import contextlib
import functools
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from harness.archive import Damaged
from harness.datasets import stamp
from harness.datasets.source import Array, Arrays, check_memory, reading
from harness.errors import HarnessError, require

if TYPE_CHECKING:
    from h5py import Group

BCQ_NAMES = ("state", "action", "next_state", "reward", "not_done")


class Table(NamedTuple):
    arrays: Arrays
    record: str | bytes | None = None  # see `stamp`


class Npy:
    """An array in a stream. Unlike ``np.load``, it reads only the rows asked for, also inside a zip."""

    def __init__(self, path: Path, name: str, stream: IO[bytes], size: int) -> None:
        self._path, self._name, self._stream = path, name, stream
        with reading(path, f"'{name}'"):
            formats = np.lib.format
            first = formats.read_magic(stream) == (1, 0)
            header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
            self.shape, self._by_column, self.dtype = header(stream)
        self._start = stream.tell()
        self._bytes = math.prod(self.shape) * self.dtype.itemsize
        if not self.dtype.hasobject and (self._bytes != size - self._start or min(self.shape, default=0) < 0):
            raise Damaged(
                f"{path}: '{name}' declares shape {self.shape}, which takes {self._bytes:,} bytes, but holds "
                f"{size - self._start:,}. It is damaged or cut short: copy or download it again."
            )

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._by_column:
            return self.whole[rows]
        row_bytes, count = self._bytes // self.shape[0], rows.stop - rows.start
        return self._read(rows.start * row_bytes, count * row_bytes).reshape(count, *self.shape[1:])

    @functools.cached_property
    def whole(self) -> np.ndarray:
        check_memory(self._path, f"'{self._name}'", self._bytes)
        return self._read(0, self._bytes).reshape(self.shape, order="F" if self._by_column else "C")

    def _read(self, offset: int, size: int) -> np.ndarray:
        if self._stream.tell() != self._start + offset:
            self._stream.seek(self._start + offset)
        return np.frombuffer(self._stream.read(size), self.dtype)


@contextlib.contextmanager
def hdf5(path: Path) -> Iterator[Table]:
    h5py = require("h5py", "data", "Reading HDF5")
    with reading(path), h5py.File(path, "r", locking=False) as file:
        yield Table(hdf5_arrays(file), file.attrs.get(stamp.NAME))


def hdf5_arrays(group: Group, prefix: str = "") -> dict[str, Array]:
    """Every array under an HDF5 group, by its full name. Dangling links are passed over."""
    found = {}
    for name, item in group.items():
        if hasattr(item, "shape"):
            found[prefix + name] = item
        elif hasattr(item, "items") and prefix.count("/") < 8:  # links can form a cycle
            found.update(hdf5_arrays(item, f"{prefix}{name}/"))
    return found


@contextlib.contextmanager
def npz(path: Path) -> Iterator[Table]:
    with reading(path), zipfile.ZipFile(path) as bundle, contextlib.ExitStack() as stack:
        arrays = {}
        for item in bundle.infolist():
            if item.filename.endswith(".npy") and not item.filename.startswith("__MACOSX/"):
                name = item.filename.removesuffix(".npy")
                arrays[name] = Npy(path, name, stack.enter_context(bundle.open(item)), item.file_size)
        record = arrays.pop(stamp.NAME, None)
        yield Table(arrays, None if record is None else record.whole.tobytes())


def bcq_file(prefix: Path, name: str) -> Path:
    return prefix.with_name(f"{prefix.name}_{name}{'.json' if name == stamp.NAME else '.npy'}")


def bcq_files(prefix: Path) -> dict[str, Path]:
    """The ``.npy`` files of a prefix, without those of a longer prefix such as ``PREFIX_2``."""
    start = f"{prefix.name}_"
    files = {
        file.name[len(start) : -len(".npy")]: file
        for file in sorted(prefix.parent.iterdir() if prefix.parent.is_dir() else ())
        if file.name.startswith(start) and file.suffix == ".npy"
    }
    longer = tuple(name.removesuffix("not_done") for name in files if name.endswith("_not_done"))
    return {name: file for name, file in files.items() if not name.startswith(longer)}


@contextlib.contextmanager
def bcq(prefix: Path) -> Iterator[Table]:
    with reading(prefix), contextlib.ExitStack() as stack:
        files = bcq_files(prefix)
        if missing := [bcq_file(prefix, name).name for name in BCQ_NAMES if name not in files]:
            raise HarnessError(
                f"{prefix}: this BCQ buffer lacks {', '.join(missing)}. Put all its files together."
            )
        arrays = {
            name: Npy(file, name, stack.enter_context(file.open("rb")), file.stat().st_size)
            for name, file in files.items()
        }
        record = bcq_file(prefix, stamp.NAME)
        yield Table(arrays, record.read_bytes() if record.is_file() else None)
