import csv
import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats

from benchmarks.league import ship
from harness import params
from harness.agents import dqn
from harness.analysis.compare import blocks, command, league, suite
from harness.analysis.compare.blocks import BlockCache
from harness.analysis.report import figures, runs, scores
from harness.analysis.report.command import report
from harness.analysis.report.document import terminal
from harness.config.compose import configure
from harness.errors import HarnessError
from harness.runs import runner

TINY = str(Path(__file__).with_name("tiny.yaml"))
PLUGIN = """
from harness.buffers import RingBuffer, Selection, register

@register("{name}")
class Mine(RingBuffer):
    def __init__(self, spec, rng, *, window: int = 5, **base):
        super().__init__(spec, rng, **base)
        self.window = window

    def select(self, n, progress):
        return Selection(self.rng.integers({first}, self.store.end, n))
"""


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "draw", lambda *_: {})


@pytest.fixture
def made_up(monkeypatch, no_figures):
    """Replaces training. Set ``score(config, seed)``, where None is a crash, and read ``trained``."""

    def train(job):
        config = configure(job.overrides, sweep_keys=job.optional).config
        for seed in range(config.seed, config.seed + config.seeds):
            train.trained.append((config.buffer["name"], config.agent["lr"], seed))
            score, folder = train.score(config, seed), job.folder / f"seed-{seed}"
            folder.mkdir(parents=True, exist_ok=True)
            summary = {"version": 1, "status": "failed" if score is None else "finished", "steps": 40}
            (folder / "summary.json").write_text(
                json.dumps(summary | {"final_return": score, "error": train.error})
            )
            (folder / "config.yaml").write_text(json.dumps(params.plain(config) | {"seed": seed}))
            (folder / "metrics.jsonl").write_text(
                "\n".join(json.dumps({"step": step, "eval/return": score}) for step in (20, 40))
            )
        return {}

    train.trained, train.error = [], "Boom"
    monkeypatch.setattr(runner, "run_job", train)
    return train


@pytest.mark.slow
def test_each_arm_is_confirmed_at_its_own_best_rate_on_fresh_seeds(workdir, made_up):
    def score(config, seed):
        best, peak = {"uniform": (0.001, 0.4), "prioritized": (0.003, 1.0)}[config.buffer["name"]]
        return peak if config.agent["lr"] == best else 0.25

    made_up.score = score
    command.compare(["uniform", "prioritized", "seeds=12"], TINY, Path("out"), budget=3, jobs=1)
    [task, whole] = table("out/verdicts.csv")
    assert list(task) == ["arm", "task", "verdict", "difference", "low", "high", "seeds", "warnings"]
    assert [whole[key] for key in ("arm", "task", "verdict", "seeds")] == [
        "prioritized",
        "all",
        "better",
        "12",
    ]
    assert float(task["difference"]) == pytest.approx(0.6 / 0.75)
    fresh = [run for run in made_up.trained if run[2] >= 12]
    assert len(made_up.trained) - len(fresh) == 2 * 3 * 12
    assert fresh == [
        (*arm, seed) for arm in (("uniform", 0.001), ("prioritized", 0.003)) for seed in range(1000, 1012)
    ]
    assert [row["setting"] for row in table("out/tuning.csv") if row["chosen"] == "1"] == [
        "agent.lr=0.001",
        "agent.lr=0.003",
    ]


def test_the_time_left_allows_for_longer_tasks_and_later_stages(workdir, made_up, monkeypatch, capsys):
    steps = []
    made_up.score = lambda config, seed: steps.append(config.steps) or seed % 2
    monkeypatch.setattr(blocks, "time", SimpleNamespace(monotonic=lambda: sum(steps)))  # a second a step
    Path("two.yaml").write_text("tasks: {a: {env: cartpole, steps: 40}, b: {env: acrobot, steps: 400}}")
    command.compare(["uniform", "prioritized", "seeds=2"], "two.yaml", budget=4, jobs=1)
    shown = re.findall(r"up to\s+(\d+):(\d+):(\d+)", capsys.readouterr().out)
    after_each_block = [sum(steps[done:]) for done in range(2, len(steps) + 1, 2)]
    assert [np.dot([*map(int, left)], [3600, 60, 1]) for left in shown] == after_each_block


def test_crashes_count_against_their_arm(workdir, made_up, capsys):
    made_up.score = lambda config, seed: None if config.buffer["name"] == "graph" and seed % 4 else 1.0
    command.compare(["uniform", "graph", "seeds=12"], TINY, Path("out"), budget=1, jobs=1)
    found = table("out/verdicts.csv")[-1]
    assert (found["verdict"], float(found["difference"])) == ("worse", -0.75)
    assert "counting 9 of its 12 runs as failed" in capsys.readouterr().out


def test_a_full_disk_gives_no_verdict(workdir, made_up):
    made_up.score = lambda config, seed: None if seed == 1001 else 1.0
    made_up.error = "The run failed at step 3: the disk is full."
    with pytest.raises(HarnessError, match="disk is full"):
        command.compare(["uniform", "graph"], TINY, Path("out"), budget=1, jobs=1)
    assert not Path("out/verdicts.csv").exists()


def test_a_second_copy_of_an_arm_has_seeds_of_its_own(workdir, made_up):
    made_up.score = lambda config, seed: np.random.default_rng(seed).random()
    command.compare(["uniform", "uniform"], TINY, Path("out"), budget=1, jobs=1)
    assert len(set(made_up.trained)) == len(made_up.trained) == 8
    assert table("out/verdicts.csv")[-1]["verdict"] == "undecided"


def test_an_arm_is_judged_on_the_tasks_that_it_fits(workdir, made_up, capsys):
    made_up.score = lambda config, seed: seed % 2
    Path("two.yaml").write_text("tasks: {bits: {env: bitflip}, pole: {env: cartpole}}")
    command.compare(["uniform", "hindsight", "seeds=2"], "two.yaml", budget=1, jobs=1)
    assert [row["task"] for row in table("runs/compare-two/verdicts.csv")] == ["bits", "all"]
    assert "hindsight is not run on pole" in capsys.readouterr().out


def test_an_arm_that_lacks_a_hard_task_is_not_ranked_above_those_that_beat_it(workdir, made_up):
    def score(config, seed):
        own = {"uniform": 0.1, "hindsight": 0.6, "prioritized": 0.8, "ere": 0.7}[config.buffer["name"]]
        return 0 if "CartPole" in config.env.id else own

    made_up.score = score
    tasks = "{bits: {env: bitflip, scores: [0, 1]}, pole: {env: cartpole, scores: [0, 1]}}"
    Path("two.yaml").write_text(f"tasks: {tasks}")
    Path("one.yaml").write_text("tasks: {bits: {env: bitflip, scores: [0, 1]}}")

    def pairs(file, *arms):
        [shown] = command.compare(["uniform", *arms, "seeds=2"], file, budget=1, jobs=1).standings.values()
        return shown.filter(["arm", "score", "against"]).to_numpy().tolist()

    assert pairs("two.yaml", "ere", "hindsight", "prioritized") == [
        ["prioritized", "0.40", "ere"],
        ["prioritized", "0.40", "hindsight"],
        ["hindsight", "-", "ere"],
    ]
    assert pairs("two.yaml", "ere", "hindsight") == [["hindsight", "ere"]]
    assert pairs("one.yaml", "ere", "hindsight") == [["hindsight", "0.60", "ere"]]


def test_a_failed_tuning_run_counts_against_its_setting(workdir, made_up):
    made_up.score = lambda config, seed: 0.7 if config.agent["lr"] == 0.001 else None if seed == 1 else 1.0
    command.compare(["uniform", "graph"], TINY, Path("out"), budget=2, jobs=1)
    found = [(row["chosen"], float(row["mean"])) for row in table("out/tuning.csv")[:2]]
    assert found == [("1", 0.7), ("0", (1 + 0.25) / 2)]


def test_keys_are_tuned_for_the_suite_and_the_rate_for_each_task(workdir, made_up):
    def score(config, seed):
        rate, alpha = {2: (0.003, 0.3), 3: (0.000333, 0.9)}[config.env.kwargs["length"]]
        gain = {0.3: 0.1, 0.9: 0.3}[alpha] * (config.buffer.get("alpha") == alpha)
        return 0.25 + gain + 0.25 * (config.agent["lr"] == rate)

    made_up.score, text = score, Path(TINY).read_text()
    second = text.splitlines()[-1].replace("chain", "long").replace("length: 2", "length: 3")
    Path("two.yaml").write_text(f"{text}{second}".replace("[1, 2]", "[1]"))
    found = command.compare(["uniform", "prioritized"], "two.yaml", Path("out"), jobs=1)
    assert len(rows := table("out/tuning.csv")) == 2 * 2 * 5
    assert [row["setting"] for row in rows if row["chosen"] == "1"] == [
        *("agent.lr=0.003", "agent.lr=0.000333"),
        *("agent.lr=0.003 buffer.alpha=0.9", "agent.lr=0.000333 buffer.alpha=0.9"),
    ]
    assert [float(row["difference"]) for row in table("out/verdicts.csv")] == pytest.approx([0, 0.4, 0.2])
    line = found.analysis.sensitivities[-1]
    assert (line.key, line.scores) == ("buffer.alpha", pytest.approx({0.3: 0.05 / 0.75, 0.6: 0, 0.9: 0.2}))


def test_every_pair_is_judged_and_gets_the_seeds_that_it_needs(workdir, made_up):
    made_up.score = lambda config, seed: 0.25 if config.buffer["name"] == "uniform" else 1.0
    command.compare(["uniform", "graph", "lap", "seeds=10"], TINY, Path("out"), budget=1, jobs=1)
    rows = [row for row in table("out/pairs.csv") if row["task"] == "all"]
    assert [(row["arm"], row["against"], row["verdict"], row["seeds"]) for row in rows] == [
        ("graph", "uniform", "better", "10"),
        ("lap", "uniform", "better", "10"),
        ("lap", "graph", "undecided", "20"),
    ]
    # A third of the 5% goes to each pair, and three quarters of that to the second analysis.
    assert float(rows[2]["high"]) == pytest.approx(scipy.stats.t.isf(0.05 / 3 * 0.75 / 2, 20) * 2**0.5 / 20)
    assert "{lap vs. graph} &  &  & $+0.00$ [$-0.19$, $+0.19$]" in Path("out/results.tex").read_text()
    assert "<title>graph and lap against uniform on chain</title>" in Path("out/report.html").read_text()
    said = Path("out/methods.tex").read_text()
    assert "with 10 to 20 seeds each. Each run trained plain\\_dqn for 40 env steps." in said

    stored = json.loads(Path("out/comparison.json").read_text())
    old = {key: stored[key] for key in stored.keys() - {"suite", "pairs", "shipped"}}
    Path("out/comparison.json").write_text(json.dumps(old | {"version": 1}))
    assert report([Path("out")]) == 0
    assert [row["verdict"] for row in table("out/report/results.csv")] == ["", "better", "better"]


def test_the_league_trains_only_the_new_arm_and_only_while_its_results_hold(
    workdir, cli, no_figures, monkeypatch
):
    Path("tiny.yaml").write_text(f"budget: 1\n{Path(TINY).read_text()}")
    monkeypatch.setattr(suite, "BUILT_IN", Path.cwd())
    assert "No results ship with" in cli("compare graph --league --suite tiny")[1]
    cache = BlockCache(runner.Runner(1, [], Path()), terminal())
    for name in ("uniform", "prioritized", "uniform"):
        ship(suite.load("tiny"), name, cache, Path("made"))
    assert len(list(Path("made").rglob("seed-*"))) == 2 * 4

    line = "compare episodic --league --suite tiny --jobs 1 --out out"
    code, said = cli(line)
    assert code == 0, said
    assert "CPU time" not in said  # not even between the two shipped arms
    assert [folder.name for folder in Path("out/runs").iterdir()] == ["episodic"]
    pairs = [(row["arm"], row["against"]) for row in table("out/pairs.csv") if row["task"] == "all"]
    assert pairs == [("episodic", "uniform"), ("prioritized", "uniform"), ("episodic", "prioritized")]
    trained = [scores.area(runs.read(folder)) for folder in Path("made/runs/prioritized").glob("*/*/seed-*")]
    assert float(table("out/results.csv")[-1]["mean"]) == pytest.approx(np.mean(trained))

    assert "x the CPU time" in cli("compare uniform episodic --league --suite tiny --jobs 1 --out timed")[1]
    assert "put buffer.alpha in an arm" in cli(f"{line} buffer.alpha=0.5")[1]
    assert "train.gamma is 0.5 on chain, and was 0.99" in cli(f"{line} train.gamma=0.5")[1]
    monkeypatch.setattr(dqn, "td_loss", lambda error, _: 0.505 * error.square())  # Huber's, but for 1%
    assert "its first updates on chain give other numbers" in cli(line)[1]

    league.path(suite.load("tiny"), "prioritized").unlink()  # as a later release might
    assert report([Path("out")]) == 0
    assert table("out/report/results.csv") == table("out/results.csv")


@pytest.mark.slow
def test_an_arm_that_draws_as_uniform_replay_does_is_flagged(workdir, cli, no_figures):
    Path("newest.py").write_text(
        PLUGIN.format(name="newest", first="max(self.store.end - self.window, self.store.start)")
    )
    arms = "uniform 'newest buffer.window=500' 'newest buffer.window=60' plugins=newest.py"
    Path("one.yaml").write_text(Path(TINY).read_text().replace("[1, 2]", "[1]"))
    sizes = "steps=200 eval.every=100 train.batch_size=256"
    code, said = cli(f"compare {arms} {sizes} --suite one.yaml --budget 1 --jobs 1")
    assert code == 0, said
    assert re.findall("Warning: (.*) draws as uniform replay does on chain", said) == [
        "newest buffer.window=500"
    ]


@pytest.mark.slow
def test_a_second_comparison_keeps_the_first_ones_results(workdir, made_up, capsys):
    def compare(arm):
        command.compare(["uniform", arm], TINY, budget=1, jobs=1)
        return {
            file.name: file.read_bytes() for file in out.iterdir() if file.is_file() and file.name != ".lock"
        }

    made_up.score, out = lambda config, seed: seed % 2, Path("runs/compare-tiny")
    first = compare("graph")
    assert compare("prioritized") != first
    assert {file.name: file.read_bytes() for file in (out / "earlier/1").iterdir()} == first
    assert f"The earlier results are now in {out / 'earlier/1'}" in capsys.readouterr().out
    assert report([out / "earlier/1"]) == 0
    assert "graph: undecided" in capsys.readouterr().out


def test_someone_elses_file_stops_a_comparison_before_it_trains(workdir, made_up):
    Path("results.csv").write_text("my own")
    with pytest.raises(HarnessError, match=r"holds results\.csv"):
        command.compare(["uniform", "graph"], TINY, Path(), budget=1, jobs=1)
    assert (made_up.trained, Path("results.csv").read_text()) == ([], "my own")


def test_report_gives_the_verdicts_of_compare_on_its_runs_or_none(workdir, made_up):
    def verdicts(*folders, **options):
        report([*map(Path, folders)], Path("page"), **options)
        return [(row["group"], row["verdict"], row["difference_low"]) for row in table("page/results.csv")][
            1:
        ]

    # Every seed wins by a little, which would be enough had the number of seeds been fixed.
    made_up.score = lambda config, seed: 0.5 + 0.05 * (config.buffer["name"] == "graph")
    command.compare(["uniform", "graph", "seeds=6"], TINY, Path("out"), budget=2, jobs=1)
    low = table("out/verdicts.csv")[-1]["low"]
    assert verdicts("out") == verdicts("out/runs") == [("graph", "undecided", low)]
    assert verdicts("out", labels=["graph=Ours"]) == [("Ours", "undecided", low)]
    assert verdicts("out/runs/uniform", "out/runs/graph") == [("buffer=graph", "not comparable", "")]
    shutil.copytree("out/runs", "elsewhere")
    assert verdicts("elsewhere")[0][1] == "better"
    with pytest.raises(HarnessError, match="folder of a comparison"):
        report([Path("out")], Path("out"), overwrite=True)


def test_a_plugin_is_tuned_judged_and_run_again_only_when_it_changes(workdir, cli, no_figures):
    plugin = Path("newest.py")
    plugin.write_text(PLUGIN.format(name="newest", first="self.store.end - self.window"))
    words = f"compare uniform 'newest buffer.window=2,9' plugins=newest.py --suite {TINY} --budget 2 --jobs 1"
    code, said = cli(words)
    assert code == 0, said
    assert "newest buffer.window=2,9: undecided" in said
    out = Path("runs/compare-tiny")
    tried = [row["setting"] for row in table(out / "tuning.csv")[2:]]
    assert sorted(tried) == ["buffer.window=2", "buffer.window=9"]
    first = (out / "verdicts.csv").read_text()
    assert "16 runs were reused" in cli(words)[1]
    assert (out / "verdicts.csv").read_text() == first
    assert cli(f"eval {next(out.glob('runs/newest*/*/*/seed-1000'))} --episodes 1")[0] == 0
    plugin.write_text(plugin.read_text() + "# edited\n")
    assert "8 runs were reused" in cli(words)[1]


@pytest.mark.slow
def test_a_plugin_with_a_bug_is_reported_from_the_worker_processes(workdir, cli):
    Path("buggy.py").write_text(PLUGIN.format(name="buggy", first="1 // (self.store.end < 30)"))
    code, said = cli(f"compare uniform buggy plugins=buggy.py --suite {TINY} --budget 1 --jobs 2")
    assert code == 2
    assert "Every run of buggy failed" in said
    assert "ZeroDivisionError" in said


LATE_HELPER = """
from pathlib import Path
from harness.buffers import Part, register

@register("late")
class Late(Part):
    def transform(self, batch):
        return batch

    def metrics(self):
        if Path("edit").exists():  # the user saves the file while a run is under way
            Path("edit").unlink()
            Path("lib/late_helper.py").write_text("VERSION = 22")
        import late_helper
        return {"version": late_helper.VERSION}
"""


@pytest.mark.slow
def test_a_helper_that_is_edited_before_or_during_a_comparison_never_mixes_versions(workdir, cli, no_figures):
    def compare():
        sys.modules.pop("late_helper", None)  # as in a new process
        code, said = cli(f"compare uniform late plugins=late.py --suite {TINY} --budget 1 --jobs 1 --out out")
        return said, None if code else table("out/results.csv")[-1]["buffer/version"]

    Path("lib").mkdir()
    Path("late.py").write_text(f"import sys; sys.path.append({str(Path('lib').resolve())!r})\n{LATE_HELPER}")
    Path("lib/late_helper.py").write_text("VERSION = 1")
    Path("edit").touch()
    said, version = compare()
    assert ("edited while compare ran: late_helper.py has changed" in said, version) == (True, None), said
    assert not Path("out/verdicts.csv").exists()
    said, version = compare()
    assert ("runs were reused" in said, version) == (True, "22")
    Path("lib/late_helper.py").write_text("VERSION = 1")
    assert compare()[1] == "1"
