import re
from pathlib import Path

import numpy as np
import pytest

from harness.analysis.compare import arms, league, plan, suite
from harness.config.compose import configure
from harness.envs.make import make_env
from harness.envs.vector import EVALUATION_SEEDS
from harness.errors import HarnessError

TINY = str(Path(__file__).with_name("tiny.yaml"))


def planned(words, name=TINY, budget=5):
    found, common = arms.split(words)
    return plan.make(suite.choose(name, common), found, common, budget)


@pytest.mark.parametrize(
    ("words", "names", "shared"),
    [
        (["uniform", "a+b", "plugins=my file.py"], ["uniform", "a+b"], ["plugins"]),
        (
            ["uniform", "agent=ceer buffer=graph", "steps=9"],
            ["uniform", "agent=ceer buffer=graph"],
            ["steps"],
        ),
        (["uniform", "graph", "agent=sac"], ["uniform", "graph"], ["agent"]),
        (["uniform", "agent=per"], ["uniform", "agent=per"], []),
        (["train.n_step=1", "train.n_step=3"], ["train.n_step=1", "train.n_step=3"], []),
        (
            ["uniform", "buffer=uniform", "agent.hidden=[8, 8]"],
            ["uniform", "buffer=uniform (2)"],
            ["agent.hidden"],
        ),
    ],
)
def test_arms_and_shared_overrides_are_told_apart(words, names, shared):
    found, common = arms.split(words)
    assert ([arm.name for arm in found], list(common)) == (names, shared)


def test_every_arm_tries_as_many_settings():
    assert arms.search({}, {}, True, 5).factors == pytest.approx([1, 1 / 3, 3, 1 / 9, 9])
    for sizes in ([2], [5], [3, 4]):
        keys = {f"k{index}": [f"k{index}={n}" for n in range(size)] for index, size in enumerate(sizes)}
        found = arms.search(keys, {}, True, 5)
        assert (found.size, len(set(found.settings))) == (5, max(sizes))
        assert set().union(*found.settings) == set().union(*keys.values())


def test_a_parts_own_keys_are_tuned_unless_they_are_given():
    found = planned(["prioritized", "prioritized buffer.alpha=0.5", "prioritized+pal"])
    alone, given, joined = (search.settings for search in found.searches.values())
    assert (alone, given) == ([(), ("buffer.alpha=0.3",), ("buffer.alpha=0.9",)], [()])
    assert joined[0] == ()
    assert sorted(line for lines in joined for line in lines) == [
        *("buffer.pal.alpha=0.2", "buffer.pal.alpha=0.9"),
        *("buffer.prioritized.alpha=0.3", "buffer.prioritized.alpha=0.9"),
    ]
    assert ([search.size for search in found.searches.values()], found.notes) == ([5] * 3, [])
    assert arms.search({}, {"k": ["", "k=1", "k=2"]}, True, 3).settings == [()]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("words", "name", "message"),
    [
        ("uniform", TINY, "at least one more arm"),
        ("uniform prioritised", TINY, "Did you mean 'prioritized'"),
        ("uniform hindsight", TINY, "hindsight fits no task"),
        ("uniform graph buffer.alpha=0.5", TINY, "No arm takes the key 'buffer.alpha'"),
        ("uniform graph,prioritized", TINY, "cannot be tuned"),
        ("uniform graph agent.lr=interval(0,1)", TINY, "list the values"),
        ("uniform graph train.n_step=range(1,8)", TINY, "--budget 9"),
        ("uniform graph train.n_step=1,0", TINY, "train.n_step must be at least 1"),
        ("uniform graph seed=1", TINY, "are for tuning"),
        ("uniform graph eval.every=0", TINY, "measures a curve"),
        ("uniform graph run_dir=x", TINY, "--out"),
        ("uniform graph env=taxi", TINY, "envs of its own"),
        ("uniform graph", "quik", "Did you mean 'quick'"),
    ],
)
def test_bad_input_is_refused(words, name, message):
    with pytest.raises(HarnessError, match=re.escape(message)):
        planned(words.split(), name)


def test_an_arm_cannot_have_a_budget_of_its_own():
    with pytest.raises(HarnessError, match="sets steps, which all arms share"):
        planned(["uniform", "buffer=graph steps=1e6"])
    assert [configure([f"agent={name}"]).config.steps for name in ("sac", "bc")] == [30_000, 100_000]
    found = planned(["agent=sac", "agent=bc", "env=pendulum"], None)
    assert [cells["pendulum"].config.steps for cells in found.cells.values()] == [30_000] * 2


def test_what_an_agents_preset_changes_besides_is_named():
    found = planned(["uniform", "agent=rainbow buffer=uniform", "uniform train.n_step=7"])
    [note] = found.notes
    assert note.startswith("agent=rainbow buffer=uniform differs from uniform in ")
    assert "agent.noisy" in note


def test_a_compiler_that_does_not_work_is_tried_once(tmp_path, monkeypatch):
    trials = []
    monkeypatch.setattr(plan.compiler, "compiles_tensors", lambda: bool(trials.append(1)))
    (tmp_path / "s.yaml").write_text(Path(TINY).read_text().replace("compile: false", "compile: true"))
    found = planned(["uniform", "prioritized"], str(tmp_path / "s.yaml"))
    assert ([cells["chain"].config.compile for cells in found.cells.values()], trials) == (
        [False, False],
        [1],
    )


def test_a_shared_key_reaches_the_arms_that_take_it():
    found = planned(["uniform", "prioritized", "buffer.alpha=0.25", "agent.lr=0.5"])
    configs = [cells["chain"].config for cells in found.cells.values()]
    assert [(each.buffer.get("alpha"), each.agent["lr"]) for each in configs] == [(None, 0.5), (0.25, 0.5)]
    assert [search.size for search in found.searches.values()] == [1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs `tasks:`"),
        ("tasks: [a]", "tasks must be"),
        ("tasks:\n\ta: 1", "cannot be used"),
        ("task: {}\ntasks: {a: {env: taxi}}", "Did you mean 'tasks'"),
        ("tasks: {a: {steps: 5}}", "names no env"),
        ("tasks: {all: {env: taxi}}", "another name"),
        ("tasks: {a: {env: taxi, scores: [5, 1]}}", "then a higher one"),
        ("looks: [2, 1]\ntasks: {a: {env: taxi}}", "must increase"),
        ("tasks: {a: {env: taxi}, a: {env: cartpole}}", "duplicate key"),
        ("tasks: {a: {env: taxi, agent.hiden: [4]}}", "agent.hidden"),
    ],
)
def test_a_bad_suite_is_refused(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(HarnessError, match=message):
        planned(["uniform", "prioritized"], str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = "---\n" + Path(TINY).read_text().replace("steps: 40", "steps: 4e1")
    (tmp_path / "tiny.yaml").write_text(text, encoding=encoding, newline="\r\n")
    [task], [clean] = suite.load(str(tmp_path / "tiny.yaml")).tasks, suite.load(TINY).tasks
    assert (task.overrides, task.scale) == (clean.overrides | {"steps": "steps=40.0"}, (0.25, 1))


def test_a_large_budget_tries_rates_more_finely_or_is_refused():
    factors = arms.search({}, {}, True, 201).factors
    assert (len({f"{factor:.3g}" for factor in factors}), max(factors)) == (201, pytest.approx(81))
    with pytest.raises(HarnessError, match="The most is 201"):
        arms.search({}, {}, True, 100_000)
    assert arms.search({"k": ["k=1", "k=2"]}, {}, False, 100_000).size == 2


def shipped_arms():
    """`make test` checks quick's baseline on every task, and each other file on one."""
    one_task = {"quick": "small", "minatar": "breakout", "control": "pendulum"}
    for file in sorted(suite.BUILT_IN.glob("*/*.json")):
        name, arm = file.parent.name, file.stem
        if (name, arm) == ("quick", league.BASELINE):
            yield name, arm, None
        else:
            yield name, arm, one_task[name]
            yield pytest.param(name, arm, None, marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "arm", "task"), list(shipped_arms()))
def test_shipped_results_are_what_training_gives(name, arm, task):
    chosen = suite.load(name)
    shipped = league.load(chosen)[arm]
    if task:
        chosen.tasks, shipped.runs = [t for t in chosen.tasks if t.name == task], {task: shipped.runs[task]}
    [own], common = arms.split([arm, "compile=false"], fewest=1)
    reason = league.why_stale(shipped, plan.make(chosen, [own], common, chosen.budget), own)
    assert not reason, f"{reason}. Run: python -m benchmarks.league --suite {name}"


def towards_goal(env):
    (row, column), (goal_row, goal_column) = env.cell, env.goals[env.phase]
    return 0 if row > goal_row else 2 if row < goal_row else 1 if column < goal_column else 3


BEST = {
    "Cliffwalk": lambda env: env.place % 2,
    "Maze": towards_goal,
    "Lottery": lambda env: 0,
    "Reach": lambda env: np.sign(env.place),
    "Pole": lambda env: int(env.cart.state[2] + 0.3 * env.cart.state[3] > 0),
}


@pytest.mark.parametrize("task", suite.load("quick").tasks, ids=lambda task: task.name)
def test_the_fixed_scores_are_those_of_random_and_perfect_play(task):
    env = make_env(configure([line for key, line in task.overrides.items() if "env" in key]).config.env)
    env.action_space.seed(0)

    def returns(policy, episodes):
        for episode in range(episodes):
            env.reset(seed=None if episode else EVALUATION_SEEDS)
            total, over = 0, False
            while not over:
                _, reward, *ends, _ = env.step(policy(env.unwrapped))
                total, over = total + reward, any(ends)
            yield total

    random = np.array(list(returns(lambda _: env.action_space.sample(), 1000)))
    assert random.mean() == pytest.approx(task.scale[0], abs=3.5 * random.std() / 1000**0.5)
    assert list(returns(BEST[type(env.unwrapped).__name__], 30)) == pytest.approx(
        [task.scale[1]] * 30, abs=1e-3
    )


@pytest.mark.parametrize(("cue", "tested"), [(True, (1, 1)), (False, (3, 3))])
def test_the_maze_moves_its_goal_in_training_and_tests_one_of_the_two(cue, tested):
    from harness.envs.tasks import Maze

    env, goals = Maze(later_goal=(3, 3), switch=1, cue=cue), []
    for seed in (0, 1, EVALUATION_SEEDS):
        env.reset(seed=seed)
        while not env.step(towards_goal(env))[2]:
            pass
        goals.append(env.cell)
    assert goals == [(1, 1), (3, 3), tested]
