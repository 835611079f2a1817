"""From what a user typed to the layout behind it."""

from __future__ import annotations

import functools
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from harness.datasets import arrays, flat, minari_format, replay, stamp
from harness.datasets.keys import FieldNames
from harness.datasets.source import Json, Source, modified, reading
from harness.errors import HarnessError, require, suggest

_TABLES = {"d4rl": arrays.hdf5, "npz": arrays.npz, "bcq": arrays.bcq}
_READABLE = (
    "These can be read: a CSV, TSV or Parquet table, a Minari folder or id, a D4RL .hdf5, an .npz, the "
    "prefix of BCQ's .npy files, a saved buffer, a run folder."
)
_TEXT = (".csv", ".tsv", ".tab", ".txt")


class Location(NamedTuple):
    layout: str
    path: Path

    def open(self, fields: FieldNames, discrete: bool = False) -> Source:
        if self.layout in ("csv", "parquet"):
            require("pyarrow", "tables", "Reading a table")
            from harness.datasets.table import open_table

            return open_table(self.path, self.layout, fields, discrete)
        found = self._open(fields)
        if isinstance(fields, Mapping) and fields and self.layout not in ("d4rl", "npz"):
            found.warnings.append("Its layout names its own fields, so dataset.fields is not used for it.")
        if self.layout == "bcq":
            found.files = modified(arrays.bcq_files(self.path.absolute()).values())
        elif self.layout not in ("buffer", "run"):  # those are held in memory
            found.files = modified([self.path.absolute(), self.path.absolute() / "main_data.hdf5"])
        return found

    def _open(self, fields: FieldNames) -> Source:
        if self.layout in _TABLES:
            opener = functools.partial(_TABLES[self.layout], self.path.absolute())
            return flat.open_flat(self.path, self.layout, opener, None if self.layout == "bcq" else fields)
        readers = {"minari": minari_format.open_minari, "buffer": replay.open_buffer, "run": replay.open_run}
        return readers[self.layout](self.path)

    def env(self) -> Json | None:
        if self.layout in _TABLES:
            with _TABLES[self.layout](self.path) as table:
                env = stamp.parse(self.path, table.record).get("env")
                return dict(env) if env else None
        if self.layout == "minari":
            return minari_format.recorded_env(self.path, minari_format.read_metadata(self.path))
        return replay.run_env(self.path) if self.layout == "run" else None


def locate(given: str | Path, download: bool) -> Location:
    if not str(given).strip():
        raise HarnessError(f"The dataset's path is empty. {_READABLE}")
    with reading(given):
        path = Path(given).expanduser()
        if path.is_file():
            return _file(path)
        if path.is_dir() and (found := _folder(path)):
            return found
        if path.name and any(arrays.bcq_file(path, name).is_file() for name in arrays.BCQ_NAMES):
            return Location("bcq", path)
        if path.is_dir():
            inside = [
                file.parents[1]
                for depth in range(1, 4)
                for file in path.glob("*/" * depth + "data/metadata.json")
            ]
            inside += [
                file for file in path.iterdir() if file.suffix.lower() in (".hdf5", ".h5", ".npz", *_TEXT)
            ]
            inside += _prefixes(path)
            hint = (
                f"Name one inside it, or a list of them: {', '.join(map(str, sorted(inside)[:8]))}."
                if inside
                else _READABLE
            )
            raise HarnessError(f"The folder {path} is not a dataset. {hint}")
        if minari_format.ID.fullmatch(path.as_posix()):
            return Location("minari", minari_format.locate(path.as_posix(), download))
        nearby = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    nearest = suggest(path.name, nearby).partition("Choices:")[0].strip()
    raise HarnessError(f"There is no dataset at {path}. {nearest or _READABLE}")


def is_minari_data(folder: Path) -> bool:
    return (folder / "main_data.hdf5").is_file() or (folder / "metadata.json").is_file()


def _prefixes(folder: Path) -> list[Path]:
    return [
        file.with_name(file.name.removesuffix("_not_done.npy")) for file in folder.glob("?*_not_done.npy")
    ]


def _folder(path: Path) -> Location | None:
    if (path / "config.yaml").is_file() and (path / "summary.json").is_file():
        return Location("run", path)
    for folder in (path / "data", path):
        if is_minari_data(folder):
            return Location("minari", folder)
    if (path / "buffer.npz").is_file():
        return _file(path / "buffer.npz")
    if any(path.glob("*.parquet")) or any(path.glob("*=*/*.parquet")):  # one table, in parts
        return Location("parquet", path)
    prefixes = _prefixes(path)
    return Location("bcq", prefixes[0]) if len(prefixes) == 1 else None


def _file(path: Path) -> Location:
    if path.name in ("main_data.hdf5", "metadata.json") and (path.parent / "metadata.json").is_file():
        return Location("minari", path.parent)
    for name in ("next_state", *arrays.BCQ_NAMES, "ptr"):
        if path.name.endswith(ending := f"_{name}.npy"):
            return Location("bcq", path.with_name(path.name.removesuffix(ending)))
    with path.open("rb") as file:
        head = file.read(4104)
    if any(head[offset:].startswith(b"\x89HDF\r\n\x1a\n") for offset in (0, 512, 1024, 2048, 4096)):
        return Location("d4rl", path)
    if head.startswith(b"PAR1"):
        return Location("parquet", path)
    pickled = head.startswith(b"\x80")
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as bundle:
            names = bundle.namelist()
        if "[Content_Types].xml" in names or "content.xml" in names:
            raise HarnessError(f"{path} is a spreadsheet. Save its sheet as CSV, and give that file.")
        if not any(name.endswith((".npy", ".pkl", "meta.json")) for name in names):
            raise HarnessError(f"{path} is a zip file with no arrays in it. Unpack it first. {_READABLE}")
        if not (pickled := any(name.endswith("data.pkl") for name in names)):
            return Location("buffer" if "meta.json" in names else "npz", path)
    if pickled:
        raise HarnessError(
            f"{path} is a pickle, which is never loaded, since unpickling can run code. If you trust it, "
            "load it yourself and save its arrays with numpy.savez."
        )
    if head.startswith(b"version https://git-lfs"):
        raise HarnessError(f"{path} is a Git LFS pointer, not the data. Fetch the data with: git lfs pull")
    if head.startswith(b"\x93NUMPY"):
        raise HarnessError(
            f"{path} is one array. Save observations, actions, rewards and flags with numpy.savez."
        )
    if head.lstrip().startswith((b"{", b"[{", b"[\n", b"[[")):
        raise HarnessError(f"{path} is JSON. Save it as a CSV or Parquet table, with one row for each step.")
    if head and (
        {suffix.lower() for suffix in path.suffixes[-2:]} & {*_TEXT} or (b"\0" not in head and b"\n" in head)
    ):
        return Location("csv", path)
    raise HarnessError(f"{path} is {'damaged, or not a dataset' if head else 'empty'}. {_READABLE}")
