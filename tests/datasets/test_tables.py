"""Tables as people save them give the transitions that are written out here by hand."""

import numpy as np
import pandas as pd
import pytest

from harness import HarnessError
from harness.datasets import open_dataset

CLEAN = """\
store,stock,price,order,profit,done
a,1.5,10,hold,0.25,false
b,7.5,20,buy,-1,false
a,2.5,11,buy,0.5,false
b,8.5,21,sell,2,true
a,3.5,12,sell,1,true
"""
FIELDS = {"obs": ["stock", "price"], "action": "order", "reward": "profit", "episode": "store"}
HEADER, *LINES = CLEAN.splitlines()
AS_SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "letter case": "\n".join([HEADER.title(), *LINES]).replace("true", "TRUE").replace("false", "FALSE"),
    "empty rows": "\n".join([HEADER, "", *LINES[:2], ",,,,,", *LINES[2:], "", ""]),
    "title": "Orders, week 12\n\n" + CLEAN,
    "index": "\n".join([f",{HEADER}", *(f"{i},{line}" for i, line in enumerate(LINES))]),
    "spaces": CLEAN.replace(",", ", "),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in (HEADER, *LINES)),
}


def assert_right(data):
    [rows] = data.chunks()
    assert rows.obs.tolist() == [[1.5, 10], [2.5, 11], [3.5, 12], [7.5, 20], [8.5, 21]]
    assert rows.next_obs[[0, 1, 3]].tolist() == [[2.5, 11], [3.5, 12], [8.5, 21]]
    assert [data.action_space.labels[a] for a in rows.action] == ["hold", "buy", "sell", "buy", "sell"]
    assert rows.reward.tolist() == [0.25, 0.5, 1, -1, 2]
    assert rows.terminated.tolist() == [False, False, True, False, True]
    assert data.episode_returns.tolist() == [1.75, 1]


def written(folder, text):
    (folder / "log.csv").write_bytes(text.encode())
    return folder / "log.csv"


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it(form, tmp_path):
    assert_right(open_dataset(written(tmp_path, AS_SAVED[form]), fields=FIELDS))


def test_parquet(tmp_path):
    pd.read_csv(written(tmp_path, CLEAN)).to_parquet(tmp_path / "log.parquet")
    assert_right(open_dataset(tmp_path / "log.parquet", fields=FIELDS))


def test_usual_names_need_no_mapping_and_a_step_column_orders_the_rows(tmp_path):
    table = pd.read_csv(written(tmp_path, CLEAN)).assign(step=[0, 0, 1, 1, 2]).iloc[[4, 3, 0, 1, 2]]
    table.columns = ["episode", "obs_0", "obs_1", "action", "reward", "done", "step"]
    assert_right(open_dataset(written(tmp_path, table.to_csv())))


def test_a_cost_is_a_negative_reward(tmp_path):
    data = open_dataset(written(tmp_path, CLEAN), fields=FIELDS | {"reward": "-profit"})
    assert data.episode_returns.tolist() == [-1.75, -1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5,11", ",11", "row 4, column 'stock', has no value"),
        ("0.5,false", "NaN,false", "row 4, column 'profit', has no value"),
        ("21,sell", "21,", "row 5, column 'order', has no value"),
        ("2.5,11", "2.5 kg,11", "row 4, column 'stock', holds '2.5 kg'"),
        ("-1,false", "-1,maybe", "row 3, column 'done', holds 'maybe'"),
        ("8.5,21,", "8.5,", "row 5 has 5 cells"),
        ("price", "prize", "no column 'price'.*Did you mean 'prize'"),
    ],
)
def test_a_slip_is_refused_with_its_place(old, new, message, tmp_path):
    with pytest.raises(HarnessError, match=message):
        open_dataset(written(tmp_path, CLEAN.replace(old, new)), fields=FIELDS)


def test_unknown_columns_get_the_mapping_to_write(tmp_path):
    with pytest.raises(HarnessError, match=r"dataset\.fields=\{obs:\[COLUMN,COLUMN\].*stock, price"):
        open_dataset(written(tmp_path, CLEAN))


def saved(folder, actions=None, **flags):
    count = len(next(iter(flags.values()))) if flags else len(actions)
    states = np.arange(1.0, count + 2)[:, None]
    actions = np.linspace(-1, 1, count)[:, None] if actions is None else actions
    arrays = {"observations": states[:-1], "next_observations": states[1:], "actions": actions}
    np.savez(
        folder / "x.npz", **arrays, rewards=np.ones(count), **flags or {"terminals": np.zeros(count, bool)}
    )
    return folder / "x.npz"


def test_episode_starts_mark_first_rows(tmp_path):
    data = open_dataset(saved(tmp_path, episode_starts=np.isin(np.arange(12), [0, 3, 8])))
    assert data.episode_lengths.tolist() == [3, 5, 4]


def test_a_trajectory_that_stays_at_its_goal_is_one_episode(tmp_path):
    step = np.arange(300) % 100
    data = open_dataset(saved(tmp_path, terminals=step >= 60, timeouts=step == 99))
    assert data.episode_lengths.tolist() == [100] * 3


def test_each_action_column_has_its_own_range(tmp_path):
    space = open_dataset(saved(tmp_path, np.linspace([-1, 0.5], [1, 300], 20))).action_space
    assert (space.low.tolist(), space.high.tolist()) == ([-1, 0], [1, 300])


@pytest.mark.parametrize(("declared", "high"), [("continuous", 9), ([0, 20], 20)])
def test_whole_numbers_can_be_declared_continuous(declared, high, tmp_path):
    space = open_dataset(saved(tmp_path, np.arange(10.0)[:, None]), actions=declared).action_space
    assert (space.low.tolist(), space.high.tolist()) == ([0], [high])


def test_the_unused_rows_of_a_part_full_buffer_are_left_out(tmp_path):
    arrays = dict(np.load(saved(tmp_path, dones=np.arange(1500) % 10 == 9)))
    np.savez(
        tmp_path / "part.npz", **{key: np.concatenate([a, np.zeros_like(a)]) for key, a in arrays.items()}
    )
    data = open_dataset(tmp_path / "part.npz")
    assert len(data) == 1500
    assert "1,500 rows hold only zeros" in " ".join(data.warnings)


@pytest.mark.parametrize("slip", ["A", "á", "a.", "\N{FULLWIDTH LATIN SMALL LETTER A}"])
def test_episode_ids_that_look_alike_stay_apart_with_a_warning(slip, tmp_path):
    data = open_dataset(written(tmp_path, CLEAN.replace("b,", f"{slip},")), fields=FIELDS)
    assert_right(data)
    assert f"'a' and '{slip}' are read as different episodes" in " ".join(data.warnings)
    assert "different episodes" not in " ".join(
        open_dataset(written(tmp_path, CLEAN), fields=FIELDS).warnings
    )


def test_an_agent_that_does_not_fit_inferred_actions_says_how_to_declare_them(cli, tmp_path):
    code, said = cli(f"agent=td3_bc dataset.path={saved(tmp_path, np.arange(10.0)[:, None])}")
    assert code != 0
    assert "add dataset.actions=continuous" in " ".join(said.split())
