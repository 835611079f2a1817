import json

import numpy as np
import pytest
from dataset_samples import (
    ACTION,
    LENGTHS,
    OBS,
    RETURNS,
    assert_same,
    d4rl,
    minari_episodes,
    save,
    save_bcq,
    save_minari,
    transitions,
    whole,
)
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text

from harness.buffers import Field, Spec, make
from harness.datasets import describe, open_dataset, recorded_env
from harness.errors import HarnessError

FIELDS = ["obs", "action", "reward", "next_obs", "terminated"]
LAYOUTS = {
    "d4rl": lambda folder: save(folder / "a.hdf5", d4rl()),
    "npz": lambda folder: save(folder / "a.npz", d4rl()),
    "numbered": lambda folder: save(folder / "a.npz", dict(zip("01234", d4rl().values(), strict=False))),
    "bcq": lambda folder: save_bcq(folder / "a", d4rl(), ptr=13),
    "bcq wrapped": lambda folder: save_bcq(folder / "a", d4rl(), ptr=6),
    "minari": lambda folder: save_minari(),
}


def renamed(*names):
    return lambda data: dict(zip(names, data.values(), strict=True))


VARIANTS = {
    "float64": lambda data: {name: array.astype(float) for name, array in data.items()},
    "columns": lambda data: {name: array.reshape(13, -1) for name, array in data.items()},
    "flat actions": lambda data: data | {"actions": data["actions"][:, 0]},
    "integer flags": lambda data: data | {name: data[name].astype(int) for name in ("terminals", "timeouts")},
    "big-endian": lambda data: {name: array.astype(">f8") for name, array in data.items()},
    "column-major": lambda data: {name: np.asfortranarray(array) for name, array in data.items()},
    "one-env axis": lambda data: {name: array[:, None] for name, array in data.items()},
    "gymnasium names": renamed("obs", "action", "reward", "next_obs", "terminations", "truncations"),
    "capitals": renamed("States", "Actions", "Rewards", "Next_States", "Dones", "Timeouts"),
    "dones with timeouts": lambda data: {"dones": data.pop("terminals") | data["timeouts"], **data},
    "dones with terminals": lambda data: {"dones": data.pop("timeouts") | data["terminals"], **data},
    "extra groups": lambda data: (
        data | {"infos/qpos": np.full(13, np.nan), "metadata/name": np.bytes_("SAC")}
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_transitions(layout, tmp_path, any_block_size):
    dataset = open_dataset([LAYOUTS[layout](tmp_path)], fields=FIELDS)
    found = whole(dataset)
    assert_same(found._replace(reward=found.reward.astype(np.float32)), transitions())
    assert len(dataset) == 13
    assert dataset.episode_lengths.tolist() == LENGTHS
    assert dataset.episode_returns.tolist() == RETURNS
    assert dataset.fingerprint == open_dataset(save(tmp_path / "plain.npz", d4rl())).fingerprint


@pytest.mark.parametrize("name", ["a.hdf5", "a.npz"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_data_as_people_save_it_gives_the_same_result(variant, name, tmp_path):
    path = save(tmp_path / name, VARIANTS[variant](d4rl()))
    found = whole(open_dataset([path], observation_space=OBS, action_space=ACTION))
    assert_same(found._replace(reward=found.reward.astype(np.float32)), transitions())


def test_a_compressed_npz_is_streamed(tmp_path, any_block_size):
    np.savez_compressed(tmp_path / "a.npz", *d4rl().values())
    assert_same(whole(open_dataset(tmp_path / "a.npz", fields=[*FIELDS, "timeouts"])), transitions())


def test_fields_can_map_any_key(tmp_path):
    path = save(tmp_path / "a.h5", renamed("x/s", "u", "rewards", "x/s2", "terminals", "timeouts")(d4rl()))
    assert_same(
        whole(open_dataset(path, fields={"obs": "x/s", "next_obs": "x/s2", "actions": "u"})), transitions()
    )


@pytest.mark.parametrize(
    ("terminals", "timeouts", "pairs", "ends"),
    [
        ([0, 0, 0, 0], [0, 1, 0, 1], [(0, 1), (10, 11)], [(0, 1), (0, 1)]),
        ([0, 1, 0, 0], [0, 0, 0, 0], [(0, 1), (1, 1), (10, 11)], [(0, 0), (1, 0), (0, 1)]),
        ([0, 1, 0, 1], [0, 1, 1, 0], [(0, 1), (1, 1), (11, 11)], [(0, 0), (1, 1), (1, 0)]),
    ],
)
def test_without_successors_no_transition_crosses_episodes(
    terminals, timeouts, pairs, ends, tmp_path, any_block_size
):
    data = {"observations": [0.0, 1, 10, 11], "actions": [0.5] * 4, "rewards": [1.0] * 4}
    dataset = open_dataset(save(tmp_path / "a.h5", data | {"terminals": terminals, "timeouts": timeouts}))
    found = whole(dataset)
    assert list(zip(found.obs[:, 0], found.next_obs[:, 0], strict=True)) == pairs
    assert list(zip(found.terminated, found.truncated, strict=True)) == ends
    assert len(dataset) == len(pairs)
    assert "1 of 4" in dataset.warnings[0] or "2 of 4" in dataset.warnings[0]


def test_shuffled_rows_keep_their_successors_and_n_steps_do_not_join_them(tmp_path):
    data = {name: array[::-1] for name, array in d4rl().items()}
    dataset = open_dataset(save(tmp_path / "a.npz", data))
    buffer = load(dataset, "uniform", n_step=3)
    batch = buffer.get(buffer.ids())
    np.testing.assert_array_equal(batch.next_obs, data["next_observations"])
    np.testing.assert_array_equal(batch.reward, data["rewards"])
    assert any("shuffled" in warning for warning in dataset.warnings)


def load(dataset, name, spare=0, **options):
    spec = Spec(dataset.observation_space, dataset.action_space, gamma=1, fields=dataset.fields, **options)
    buffer = make(name, spec, capacity=len(dataset) + spare)
    for chunk in dataset.chunks():
        buffer.extend(*chunk[:6], extras=chunk.extras)
    return buffer


def test_loaded_rows_are_drawn_by_priority_and_new_rows_follow_them(tmp_path):
    buffer = load(open_dataset(save(tmp_path / "a.h5", d4rl())), "prioritized", spare=1)
    assert set(buffer.sample(500).reward) == set(range(13))
    buffer.add(np.zeros((1, 3)), np.zeros((1, 1)), [99.0], np.ones((1, 3)), [False], [False])
    assert buffer.get(buffer.ids()).reward.tolist() == [*range(13), 99]
    assert set(buffer.sample(500).reward) == {*range(13), 99}


def test_merged_files_never_share_an_episode(tmp_path):
    halves = [{name: array[rows] for name, array in d4rl().items()} for rows in (slice(7), slice(7, 13))]
    dataset = open_dataset([save(tmp_path / "a.h5", halves[0]), save_bcq(tmp_path / "b", halves[1])])
    assert dataset.episode_lengths.tolist() == [4, 1, 2, 3, 3]
    assert dataset.layout == "d4rl + bcq"


@pytest.mark.parametrize(
    ("part", "lengths"),
    [
        ({"limit": 7}, [4, 1, 2]),
        ({"limit": 1.5e1}, [*LENGTHS, 2]),
        ({"limit": 99}, LENGTHS * 2),
        ({"fraction": 0.4}, [4, 1, 4, 1]),
        ({"fraction": 0.4, "limit": 6}, [4, 1, 1]),
    ],
)
def test_a_part_is_taken_from_the_start_and_announced(part, lengths, tmp_path, any_block_size):
    dataset = open_dataset([save(tmp_path / "a.h5", d4rl()), save_minari()], **part)
    found = whole(dataset)
    assert dataset.episode_lengths.tolist() == lengths
    assert len(found.reward) == len(dataset) == sum(lengths)
    assert found.terminated[-1] != found.truncated[-1]
    assert any("Only the first" in warning for warning in dataset.warnings) == (len(dataset) < 26)


@pytest.mark.parametrize("name", list(d4rl()))
def test_the_fingerprint_follows_every_array(name, tmp_path):
    data = d4rl()
    before = open_dataset(save(tmp_path / "a.npz", data)).fingerprint
    data[name][9 if name == "next_observations" else 0] = 1
    assert open_dataset(save(tmp_path / "a.npz", data)).fingerprint != before


@pytest.mark.parametrize(
    ("values", "space"),
    [
        ([0, 2, 1], Discrete(3)),
        ([[0.0], [2.0], [1.0]], Discrete(3)),
        ([[0, 1], [2, 0], [1, 1]], MultiDiscrete([3, 2])),
        ([-1.0, 1.0, 1.0], Box(-1, 1, (1,))),
        ([-0.5, 0.25, 0.0], Box(-1, 1, (1,))),
        ([-0.5, 2.5, 0.0], Box(-2.5, 2.5, (1,))),
        ([0.1, 7.5, 0.0], Box(0, 7.5, (1,), np.float64)),
    ],
)
def test_the_action_space_is_inferred(values, space, tmp_path):
    data = {name: array[:3] for name, array in d4rl().items()} | {"actions": values}
    dataset = open_dataset(save(tmp_path / "a.npz", data))
    assert dataset.action_space == space
    assert all(action in space for action in whole(dataset).action)


def test_an_inferred_observation_space_holds_the_successors_too(tmp_path):
    data = d4rl() | {"observations": np.arange(13), "next_observations": np.arange(1, 14)}
    assert open_dataset(save(tmp_path / "a.npz", data)).observation_space == Discrete(14)


def test_masks_come_with_their_successors(tmp_path, any_block_size):
    masks = np.eye(13, dtype=np.int8)
    data = d4rl() | {"infos/action_mask": masks, "target": np.arange(13.0)}
    del data["next_observations"]
    dataset = open_dataset(save(tmp_path / "a.h5", data), columns=["action_mask", "target"])
    assert dataset.fields == {"action_mask": Field((13,), "bool", True), "target": Field((), "float64")}
    extras = whole(dataset).extras
    assert extras["target"].tolist() == [0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11]
    assert extras["next_action_mask"].argmax(1).tolist() == [1, 2, 3, 4, 6, 7, 8, 9, 9, 11, 12]
    assert len(load(dataset, "uniform")) == 11


def test_a_time_limit_saved_as_termination_is_pointed_out(tmp_path):
    data = {"obs": np.arange(12.0), "act": np.zeros(12), "rew": np.ones(12), "done": np.arange(12) % 4 == 3}
    assert "exactly 4 steps" in describe(open_dataset(save(tmp_path / "a.npz", data)))


def test_describe(tmp_path):
    text = describe(open_dataset(save_minari(env="Pendulum-v1", ref_min_score=-9.0, ref_max_score=5.0)))
    facts = {line[:14].strip(): line[14:] for line in text.splitlines()}
    assert (facts["layout"], facts["transitions"], facts["env"]) == ("minari", "13", "Pendulum-v1")
    assert facts["episodes"] == "4 (2 terminated, 2 truncated)"
    assert facts["return"].startswith("mean 19.50")
    assert facts["reference"] == "random -9.00, expert 5.00"


def test_any_way_of_naming_a_dataset_finds_it(tmp_path):
    folder = save_minari()
    (tmp_path / "bcq").mkdir()
    save_bcq(tmp_path / "bcq/a", d4rl())
    misnamed = save(tmp_path / "a.npz", d4rl()).rename(tmp_path / "a.hdf5")
    minari = ["toy/sample-v0", f"{folder}/", folder / "data", folder / "data/main_data.hdf5"]
    for path in [*minari, tmp_path / "bcq", tmp_path / "bcq/a_next_state.npy", misnamed]:
        assert len(open_dataset([path])) == 13


def test_a_download_happens_only_when_asked_for_and_only_once(monkeypatch):
    fetched = []
    monkeypatch.setattr("minari.download_dataset", lambda name: fetched.append(save_minari(name)))
    with pytest.raises(HarnessError, match=r"dataset\.download=true"):
        open_dataset(["toy/remote-v1"])
    assert not fetched
    assert recorded_env(["toy/remote-v1"], download=True) is None
    assert len(open_dataset(["toy/remote-v1"], download=True)) == 13
    assert len(fetched) == 1


def test_a_failed_download_says_why(monkeypatch):
    def offline(name):
        raise ConnectionError("no route")

    monkeypatch.setattr("minari.download_dataset", offline)
    with pytest.raises(HarnessError, match=r"toy/remote-v1.*no route"):
        open_dataset(["toy/remote-v1"], download=True)


def test_minari_names_its_env_but_cannot_have_code_imported(tmp_path, monkeypatch):
    folder = save_minari(env="Pendulum-v1")
    assert recorded_env([folder]) == {"id": "Pendulum-v1", "kwargs": {}, "max_episode_steps": 200}
    (tmp_path / "named_by_data.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    metadata = json.loads((folder / "data/metadata.json").read_text())
    spec = json.loads(metadata["env_spec"]) | {"id": "named_by_data:A-v0", "entry_point": "named_by_data:A"}
    del metadata["observation_space"], metadata["action_space"]
    (folder / "data/metadata.json").write_text(json.dumps(metadata | {"env_spec": json.dumps(spec)}))
    assert recorded_env([folder]) is None
    assert "names code to import" in describe(open_dataset([folder]))
    assert not (tmp_path / "ran").exists()


def test_minari_as_arrow():
    pytest.importorskip("pyarrow")
    assert_same(whole(open_dataset(save_minari(data_format="arrow"))), transitions())


def test_minari_with_jpeg_images_and_text():
    space = Dict(image=Box(0, 255, (32, 32, 3), np.uint8), mission=Text(5))
    episodes = list(minari_episodes(transitions()))
    for episode in episodes:
        count = len(episode.rewards) + 1
        images = np.full((count, 32, 32, 3), 100, np.uint8)
        object.__setattr__(episode, "observations", {"image": images, "mission": ["go"] * count})
    dataset = open_dataset(save_minari(episodes=episodes, observation_space=space))
    assert dataset.observation_space == Dict(image=space["image"])
    np.testing.assert_allclose(whole(dataset).obs["image"], np.full((13, 32, 32, 3), 100), atol=2)
    assert "JPEG" in describe(dataset)


def save_buffer(path, steps):
    """Two counting envs side by side, whose episodes last 2 and 3 steps."""
    buffer = make("uniform", Spec(Box(0, 999, (1,)), Discrete(2), num_envs=2, n_step=3), capacity=10)
    for t in range(steps):
        obs = np.array([[t], [100 + t]], np.float32)
        buffer.add(obs, [0, 1], obs[:, 0], obs + 1, [t % 2 == 1, False], [False, t % 3 == 2])
    buffer.save(path)


def test_a_saved_buffer_is_read_env_by_env_in_single_steps(tmp_path, any_block_size):
    save_buffer(tmp_path / "buffer.npz", steps=7)
    dataset = open_dataset(tmp_path / "buffer.npz")
    found = whole(dataset)
    assert found.reward.tolist() == [2, 3, 4, 5, 6, 102, 103, 104, 105, 106]
    np.testing.assert_array_equal(found.next_obs, found.obs + 1)
    assert dataset.episode_lengths.tolist() == [2, 2, 1, 1, 3, 1]


def test_a_run_folder_gives_its_newest_replay_and_its_env(tmp_path):
    (tmp_path / "summary.json").write_text("{}")
    (tmp_path / "config.yaml").write_text("env: {id: Toy-v0, num: 2, wrappers: []}")
    with pytest.raises(HarnessError, match="no checkpoint"):
        open_dataset(tmp_path)
    for steps in (2, 4):
        save_buffer(tmp_path / f"checkpoints/step-{steps:012d}/buffer.npz", steps)
    assert len(open_dataset(tmp_path)) == 8
    assert recorded_env(tmp_path) == {"id": "Toy-v0", "num": 2, "wrappers": []}
    for target, trusted in [("mine:Wrapper", False), ("harness.envs.wrappers:KeepEntries", True)]:
        for wrapper in (target, {"_target_": target, "entries": [0]}):
            (tmp_path / "config.yaml").write_text(
                json.dumps({"env": {"id": "Toy-v0", "wrappers": [wrapper]}})
            )
            assert (recorded_env(tmp_path) is not None) == trusted
