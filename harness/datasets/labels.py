"""Choices that have names. Each file numbers its own, and a dataset gives them one numbering."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from harness import spaces
from harness.datasets.source import ACTION, Block, Key
from harness.errors import HarnessError

Label = str | float


def fold(label: Label) -> str:
    """What is left of a label once case, stray spaces and a closing full stop are set aside."""
    try:
        return str(np.float32(label) + 0)  # as precise as the data are kept; the sum makes -0 into 0
    except ValueError:
        return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).removesuffix(".")


def of(observation_space: Space | None, action_space: Space | None) -> dict[Key, list[Label]]:
    """The labels of each array of a transition that has some."""
    leaves = [] if observation_space is None else spaces.leaves(observation_space)
    parts = {(role, *at): leaf for role in ("obs", "next_obs") for at, leaf in leaves}
    found = parts | {ACTION: action_space}
    return {key: space.labels for key, space in found.items() if isinstance(space, spaces.Labelled)}


def merged(recorded: Sequence[Space]) -> Space:
    """The first space, with any labels that only the others have."""
    first = recorded[0]
    if isinstance(first, Dict):
        others = [space.spaces for space in recorded if isinstance(space, Dict)]
        return Dict([(key, merged([parts[key] for parts in others if key in parts])) for key in first.spaces])
    named = [space.labels for space in recorded if isinstance(space, spaces.Labelled)]
    if not isinstance(first, spaces.Labelled) or all(labels == first.labels for labels in named):
        return first
    union = {fold(label): label for labels in reversed(named) for label in labels}
    return spaces.Labelled([union[key] for key in sorted(union)])


def renumbered(
    path: Path | str, block: Block, key: Key, stored: Sequence[Label] | None, wanted: Sequence[Label]
) -> np.ndarray:
    """One array of a block, as places in ``wanted``. With no ``stored`` labels, its values are the labels."""
    values, inverse = np.unique(block.arrays[key], return_inverse=True)
    held: Iterable[Label] = values.tolist() if stored is None else (stored[int(value)] for value in values)
    places, found = {fold(label): place for place, label in enumerate(wanted)}, []
    for number, label in enumerate(held):
        if fold(label) not in places:
            row = block.rows[np.argmax(inverse.ravel() == number) // (inverse.size // len(inverse))]
            raise HarnessError(
                f"{path}: '{block.names[key][0]}', row {row}, holds {label!r}, which is not among the "
                f"choices: {', '.join(map(str, wanted[:30]))}."
            )
        found.append(places[fold(label)])
    return np.array(found, np.int64)[inverse]
