"""Time and peak memory of loading a D4RL file, beside h5py alone, or a table into a buffer.

Each measurement is a fresh process. Imports and the buffer's one-off kernel loading are left out of it.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd


def make_file(path: Path, rows: int, successors: bool, compression: str | None) -> int:
    """Episodes of 1,000 steps with 17 observation and 6 action floats. Returns the arrays' bytes."""
    rng = np.random.default_rng(0)
    states = rng.standard_normal((rows + 1, 17), np.float32)
    arrays = {
        "observations": states[:-1],
        "actions": rng.uniform(-1, 1, (rows, 6)).astype(np.float32),
        "rewards": rng.standard_normal(rows, np.float32),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 1000 == 999,
    }
    if successors:
        arrays["next_observations"] = states[1:] + arrays["timeouts"][:, None]
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression=compression)
    return sum(array.nbytes for array in arrays.values())


def make_table(path: Path, rows: int) -> None:
    """A log of 1,000 interleaved episodes, with four features and a text action."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        rng.standard_normal((rows, 5)).round(4), columns=[*(f"obs_{i}" for i in range(4)), "reward"]
    )
    table["action"] = pd.Categorical.from_codes(rng.integers(3, size=rows), ["buy", "hold", "sell"])
    table["episode"] = np.arange(rows) % 1000
    (table.to_csv if path.suffix == ".csv" else table.to_parquet)(path, index=False)


def load(path: str, target: str) -> object:
    if target == "h5py":
        with h5py.File(path) as file:
            return {name: array[()] for name, array in file.items()}
    from harness.buffers import Spec, make
    from harness.datasets import open_dataset

    dataset = open_dataset([path])
    buffer = make(target, Spec(dataset.observation_space, dataset.action_space), capacity=len(dataset))
    for chunk in dataset.chunks():
        buffer.extend(*chunk[:6], extras=chunk.extras)
    return buffer.sample(256)


def memory(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def measure(path: str, warm_up: str, target: str) -> None:
    load(warm_up, target)
    before, start, cpu = memory("VmRSS"), time.perf_counter(), time.process_time()
    load(path, target)
    print(json.dumps([time.perf_counter() - start, time.process_time() - cpu, memory("VmHWM") - before]))


def row(name: str, size: int, path: Path, warm_up: Path, target: str) -> None:
    command = [sys.executable, __file__, "--measure", str(path), str(warm_up), target]
    seconds, cpu, peak = json.loads(subprocess.check_output(command))
    print(f"| {name} | {size / 1e6:.0f} | {target} | {cpu:.2f} | {seconds:.2f} | {peak / 1e6:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--gzip", action="store_true", help="compress the file, as D4RL's own are")
    parser.add_argument("--tables", action="store_true", help="load CSV and Parquet files instead")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if sys.platform != "linux":
        parser.error("peak memory is read from /proc, so this needs Linux")
    if args.measure:
        return measure(*args.measure)
    print("| file | data, MB | into | CPU, s | wall, s | peak, MB |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".csv", ".parquet") if args.tables else ():
            path, warm_up = Path(folder, f"data{suffix}"), Path(folder, f"small{suffix}")
            make_table(warm_up, 4000)
            make_table(path, args.rows)
            row(suffix, path.stat().st_size, path, warm_up, "uniform")
        path, warm_up = Path(folder, "data.hdf5"), Path(folder, "small.hdf5")
        for successors in () if args.tables else (True, False):
            make_file(warm_up, 2000, successors, None)
            size = make_file(path, args.rows, successors, "gzip" if args.gzip else None)
            for target in ("h5py", "uniform", "prioritized"):
                row(f"{'with' if successors else 'without'} `next_observations`", size, path, warm_up, target)


if __name__ == "__main__":
    main()
