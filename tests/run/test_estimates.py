"""Fitted Q evaluation where the truth is known, and offline runs that have no env."""

import json

import numpy as np
import pandas as pd
import pytest
from training import rows, train

import harness

pytestmark = pytest.mark.usefixtures("workdir")
STATES, ORDERS, GAMMA, DAYS = 5, [0, 4, 8], 0.9, 20
RNG = np.random.default_rng(0)
MOVES, COSTS = RNG.dirichlet(np.ones(STATES), (STATES, len(ORDERS))), RNG.uniform(1, 9, (STATES, len(ORDERS)))
OFFLINE = f"steps=0 offline_updates=60 train.gamma={GAMMA} agent.lr=0.01 dataset.path=log.csv"


def write_log(path="log.csv", episodes=400, choose=lambda rng: rng.integers(3), jitter=0.0):
    rng, lines = np.random.default_rng(1), []
    for episode in range(episodes):
        state = 0
        for _ in range(DAYS):
            choice = choose(rng)
            after, reward = rng.choice(STATES, p=MOVES[state, choice]), rng.normal(-COSTS[state, choice])
            noise = jitter * rng.random(2)
            lines.append((episode, state + noise[0], ORDERS[choice], reward, after + noise[1]))
            state = after
    table = pd.DataFrame(lines, columns=["episode", "obs", "action", "reward", "next_obs"])
    table["next_obs"] = table.groupby("episode")["obs"].shift(-1).fillna(table["next_obs"])
    table.to_csv(path, index=False)
    return table


def exact_value(choices):
    """By backward induction over the episode's days."""
    value, states = np.zeros(STATES), np.arange(STATES)
    for _ in range(DAYS):
        value = -COSTS[states, choices] + GAMMA * MOVES[states, choices] @ value
    return value[0]


def judged(cli, line):
    code, said = cli(f"eval {line}")
    assert code == 0, said
    return json.loads(said.splitlines()[-1]), said


@pytest.mark.parametrize("jitter", [0, 0.01], ids=["on a table", "on features"])
def test_the_estimate_is_within_5_percent_of_the_exact_value(jitter, cli):
    table = write_log(episodes=200 if jitter else 400, jitter=jitter)
    summary = train(f"agent=cql {OFFLINE} run_dir=a")
    policy = harness.load_policy("a")
    truth = exact_value([ORDERS.index(policy([state])) for state in range(STATES)])
    assert summary["estimated_return"] == pytest.approx(truth, rel=0.05)
    assert summary["estimate_low"] < truth < summary["estimate_high"]
    assert {"holdout/td_error", "holdout/agreement"} <= rows("a")[-1].keys()
    if not jitter:
        found, _ = judged(cli, "a --dataset log.csv")
        own = (table.reward * GAMMA ** table.groupby("episode").cumcount()).sum() / 400
        assert found["estimated_return"] == pytest.approx(summary["estimated_return"])
        assert found["dataset_return"] == pytest.approx(own)


def test_data_that_never_show_the_policys_actions_give_no_estimate(cli):
    write_log(episodes=30, choose=lambda rng: rng.choice([0, 2, 2, 2, 2, 2]))
    write_log("other.csv", 30, lambda rng: 0)
    train(f"agent=bc {OFFLINE} run_dir=a")
    found, said = judged(cli, "a --dataset other.csv")
    assert found["estimated_return"] is None
    assert "cannot support an estimate" in said


@pytest.mark.parametrize("agent", ["bc", "cql", "iql"])
def test_an_offline_agent_never_chooses_an_action_that_the_data_lack(agent):
    write_log(episodes=10)
    train(f"agent={agent} {OFFLINE} offline_updates=2 run_dir=a")
    assert set(harness.load_policy("a").predict(np.arange(STATES)).tolist()) <= set(ORDERS)


def test_text_actions_keep_their_labels():
    table = write_log(episodes=10)
    table.assign(action=np.where(table.obs < 2, "restock", "wait")).to_csv("log.csv")
    train(f"agent=bc {OFFLINE} run_dir=a")
    assert harness.load_policy("a").predict(np.arange(STATES)).tolist() == ["restock"] * 2 + ["wait"] * 3


def test_an_online_agent_is_warned_and_report_labels_an_estimate(cli):
    write_log(episodes=30)
    for agent in ("dqn", "cql"):
        train(f"agent={agent} {OFFLINE} offline_updates=5 seeds=3 run_dir=runs/{agent}")
    with open("runs/dqn/seed-0/run.log") as file:
        assert "Use agent=iql, agent=cql or agent=bc" in file.read()
    code, said = cli("report runs")
    assert code == 0
    assert "estimate" in said.lower()


def test_a_dataset_may_have_a_strategy_of_its_own():
    train("run_dir=source")
    train("dataset.path=source dataset.buffer=prioritized buffer=ere offline_updates=5 run_dir=a")
    assert "dataset/priority_mean" in rows("a")[-1]
    assert "buffer/priority_mean" not in rows("a")[-1]
