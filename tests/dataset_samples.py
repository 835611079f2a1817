"""Small datasets, written with NumPy, h5py and Minari alone."""

import warnings

import h5py
import numpy as np
from gymnasium.spaces import Box

from harness import spaces
from harness.datasets import Transitions

OBS = Box(-np.inf, np.inf, (3,), np.float32)
ACTION = Box(-2, 2, (1,), np.float32)
LENGTHS = [4, 1, 5, 3]
RETURNS = [0 + 1 + 2 + 3, 4, 5 + 6 + 7 + 8 + 9, 10 + 11 + 12]


def d4rl():
    """13 rows with rewards 0..12. The second and third episodes terminate, and the others time out."""
    rng = np.random.default_rng(0)
    paths = [rng.normal(size=(length + 1, 3)).astype(np.float32) for length in LENGTHS]
    return {
        "observations": np.concatenate([path[:-1] for path in paths]),
        "actions": rng.uniform(-2, 2, (13, 1)).astype(np.float32),
        "rewards": np.arange(13, dtype=np.float32),
        "next_observations": np.concatenate([path[1:] for path in paths]),
        "terminals": np.isin(np.arange(13), [4, 9]),
        "timeouts": np.isin(np.arange(13), [3, 12]),
    }


def transitions(**extras):
    return Transitions(*d4rl().values(), extras)


def save(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def save_bcq(prefix, arrays, ptr=0):
    names = {
        "state": "observations",
        "action": "actions",
        "next_state": "next_observations",
        "reward": "rewards",
    }
    columns = {ours: arrays[theirs] for ours, theirs in names.items()} | {"not_done": ~arrays["terminals"]}
    for name, array in columns.items():
        np.save(f"{prefix}_{name}.npy", np.roll(array.reshape(len(array), -1).astype(float), ptr, axis=0))
    np.save(f"{prefix}_ptr.npy", ptr)
    return prefix


def minari_episodes(data):
    from minari.data_collector import EpisodeBuffer

    for stop, length in zip(np.cumsum(LENGTHS), LENGTHS, strict=True):
        part = Transitions(
            *spaces.tree_map(lambda array, rows=slice(stop - length, stop): array[rows], tuple(data))
        )
        yield EpisodeBuffer(
            observations=spaces.tree_map(lambda a, b: np.concatenate([a, b[-1:]]), part.obs, part.next_obs),
            actions=part.action,
            rewards=part.reward,
            terminations=part.terminated,
            truncations=part.truncated,
            infos=part.extras,
        )


def save_minari(dataset_id="toy/sample-v0", episodes=None, **options):
    """Writes under ``MINARI_DATASETS_PATH``, and returns the dataset's folder."""
    import minari

    options = {"observation_space": OBS, "action_space": ACTION, **options}
    with warnings.catch_warnings(action="ignore"):
        episodes = episodes or list(minari_episodes(transitions()))
        return minari.create_dataset_from_buffers(dataset_id, episodes, **options).storage.data_path.parent


def whole(dataset, fields=None):
    return Transitions(
        *spaces.tree_map(lambda *parts: np.concatenate(parts), *map(tuple, dataset.chunks(fields)))
    )


def assert_same(found, expected):
    """The same structure, dtypes, shapes and bytes."""

    def content(tree):
        return spaces.tree_map(lambda array: (array.dtype.name, array.shape, array.tobytes()), tuple(tree))

    assert content(found) == content(expected)
