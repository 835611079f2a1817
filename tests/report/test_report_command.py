import csv
import io
import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from report_runs import reported, write_group, write_run
from training import train

from harness.analysis.report import figures, runs
from harness.analysis.report.command import report
from harness.commands.cli import main
from harness.errors import HarnessError

ODD = "<b>$\\x{$ [red]é"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_sweep_becomes_a_page_figures_and_tables(tmp_path, capsys):
    env = {"env.id": f"=1+1{ODD}"}
    write_group(tmp_path, "uniform", [-4, -3, -2, -1], env)
    write_group(tmp_path, ODD, [20, 24, 26, 30], env)
    write_run(tmp_path, 4, None, settings=env, status="failed", error=f"Boom\x1b[2J {ODD}")
    assert report([tmp_path], None, None) == 0

    out, printed = tmp_path / "report", capsys.readouterr().out
    page = Page(out / "report.html")
    for text in (printed, page.text):
        assert f"buffer={ODD}" in text
        assert "8 of 9 runs finished" in text
        assert "4 of 5" in text
        assert f"Boom\\x1b[2J {ODD}" in text
    assert printed.splitlines()[-1].startswith(f"Wrote {out / 'report.html'}")
    assert f"buffer={ODD}: better. Against buffer=uniform" in printed
    assert "python -m harness --multirun buffer=uniform seed=0,1,2,3,4\n" in page.text
    assert [tag for tag, _ in page.tags].count("b") == 1  # the verdict's own
    links = [value for _, attrs in page.tags for key, value in attrs.items() if key in ("src", "href")]
    assert [link[:22] for link in links] == ["data:image/png;base64,"] * 4
    assert [path.read_bytes()[:4] for path in out.glob("*.pdf")] == [b"%PDF"] * 4

    base, mine = table(out / "results.csv")
    assert (base["env"], base["iqm"], base["seeds"], base["seeds_started"]) == (
        f"'=1+1{ODD}",
        "-3",
        "4",
        "5",
    )
    assert (mine["iqm"], mine["p_improve"], mine["verdict"]) == ("25", "1", "better")
    assert [row["status"] for row in table(out / "runs.csv")] == ["finished"] * 8 + ["failed"]


def test_runs_without_a_score_are_listed_with_the_reason(tmp_path):
    write_run(tmp_path, 0, None, status="interrupted", steps=83)
    write_run(tmp_path, 1, float("nan"))
    write_run(tmp_path, 2, 1, version=99)
    (write_run(tmp_path, 3, 1) / "summary.json").write_text('{"version": 1, "sta')
    (write_run(tmp_path, 4, 1) / "config.yaml").write_text("a: [")
    (write_run(tmp_path, 5, 1) / "summary.json").unlink()
    (tmp_path / "stray" / "empty").mkdir(parents=True)
    (tmp_path / "refused").mkdir()
    refusal = {"version": 1, "status": "failed", "error": "No such buffer.", "overrides": ["buffer=x"]}
    (tmp_path / "refused" / "summary.json").write_text(json.dumps(refusal))
    assert report([tmp_path], tmp_path / "out", None) == 0
    text = Page(tmp_path / "out" / "report.html").text
    assert "0 of 7 runs finished and are scored (1 failed, 1 interrupted, 1 no score, 4 unreadable)" in text
    for reason in ("at step 83", "is nan", "Upgrade", "summary.json is damaged", "config.yaml is damaged"):
        assert reason in text
    assert "No such buffer." in text
    assert "python -m harness buffer=x\n" in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_metrics_survive_a_resume_and_a_torn_line(tmp_path, encoding):
    folder = write_run(tmp_path, 0, 1)
    points = [(1, 1), (2, 99), (3, 99), (2, 2), (4, float("nan")), (5, None), (6, 6)]
    lines = [json.dumps({"step": step, "eval/return": value}) for step, value in points]
    (folder / "metrics.jsonl").write_text("\r\n".join([*lines, "", '{"step": 7, "ev']), encoding=encoding)
    run = runs.read(folder)
    np.testing.assert_equal(tuple(run.metrics["eval/return"]), ([1, 2, 6], [1, 2, 6]))
    assert run.notes == ["Damaged lines of metrics.jsonl were skipped: 1."]


def test_training_returns_stand_in_when_a_run_is_evaluated_once(tmp_path):
    lines = [{"step": 1, "train/return": 2}, {"step": 9, "train/return": 4, "eval/return": 50}]
    (write_run(tmp_path, 0, 50) / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert reported(tmp_path).results["area_under_curve"][0] == 3


def test_curves_are_never_extended_past_a_seeds_end():
    short, long = (runs.Curve(np.array(x), 10.0 * np.array(x)) for x in ([1, 3], [0, 2, 8]))
    grid, values = figures.align([short, long])
    assert (grid[0], grid[-1]) == (1, 3)
    np.testing.assert_allclose(values.T, [10 * grid] * 2)


def test_seeds_that_share_their_steps_are_drawn_at_those_steps():
    curves = [runs.Curve(np.array([1.0, 2, 4]), np.array(y)) for y in ([0.0, 2, 0], [2.0, 0, 2])]
    grid, values = figures.align(curves)
    assert (grid.tolist(), values.tolist()) == ([1, 2, 4], [[0, 2], [2, 0], [0, 2]])


def test_overlapping_folders_and_links_are_read_once(tmp_path):
    folder = write_run(tmp_path, 0, 1)
    (tmp_path / "up").symlink_to(tmp_path)
    assert [run.path for run in runs.find([tmp_path, folder])] == [folder]


def test_empty_metrics_and_an_ascii_terminal_do_not_stop_the_report(tmp_path, monkeypatch):
    (write_run(tmp_path, 0, 1, settings={"buffer.name": "é"}) / "metrics.jsonl").write_text("")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
    assert main(["report", str(tmp_path)]) == 0
    assert b"buffer=\\xe9" in printed.getvalue()
    assert b"metrics.jsonl is empty" in printed.getvalue()


def test_wrong_folders_are_refused(tmp_path):
    with pytest.raises(HarnessError, match="is not a folder"):
        report([tmp_path / "missing"], None, None)
    with pytest.raises(HarnessError, match="no runs"):
        report([tmp_path], None, None)
    with pytest.raises(HarnessError, match="--out"):
        report([tmp_path], write_run(tmp_path, 0, 1) / "summary.json", None)


@pytest.mark.slow
def test_the_report_needs_no_torch():
    code = "import sys, harness.analysis.report.command; print({'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_latex_table_keeps_text_as_text(tmp_path):
    write_group(tmp_path, "a_b&50%\\x", [-1500, -1500, -1500], {"env.id": "$A#"})
    lines = reported(tmp_path, labels=["agent=dqn=[x]"]).latex().splitlines()
    assert lines[6:8] == [
        r"\multicolumn{5}{l}{\textit{\$A\#}} \\",
        r"{[x] buffer=a\_b\&50\%\textbackslash{}x} & 3 & $-1{,}500$ [$-1{,}500$, $-1{,}500$] & - &  \\",
    ]


def test_equal_curves_both_show(tmp_path):
    for buffer in ("uniform", "graph", "mine"):
        write_group(tmp_path, buffer, [1])
    found = reported(tmp_path)
    analysis = found.analysis
    pixels = imread(io.BytesIO(found.files([])["curves_steps.png"]))[:-120, :, :3]  # without the legend
    for group in analysis.groups:
        assert (abs(pixels - to_rgb(figures.line_style(analysis, group)["color"])).max(-1) < 0.01).sum() > 150


def test_every_output_carries_the_warnings(tmp_path, capsys):
    write_group(tmp_path, "uniform", range(4))
    write_group(tmp_path, "my_own", range(4))
    write_run(tmp_path, 4, None, settings={"buffer.name": "my_own"}, status="failed")
    report([tmp_path])
    out, warning = tmp_path / "report", "Some runs failed in: buffer=my_own."
    assert warning in capsys.readouterr().out
    assert warning in Page(out / "report.html").text
    assert all(
        warning in row["warnings"] for name in ("results", "runs") for row in table(out / f"{name}.csv")
    )
    assert (
        r"{\footnotesize Warning: Some runs failed in: buffer=my\_own." in (out / "results.tex").read_text()
    )
    assert all(warning.encode() in file.read_bytes() for file in (*out.glob("*.png"), *out.glob("*.pdf")))


@pytest.fixture
def one_figure(monkeypatch):
    drawn = {"old.png": b""}
    monkeypatch.setattr(figures, "draw", lambda *_: dict(drawn))
    return drawn


def test_a_report_replaces_only_what_it_wrote_itself(tmp_path, one_figure):
    folders, out = [write_run(tmp_path, 0, 1)], tmp_path / "out"
    out.mkdir()
    (out / "results.csv").write_text("my own")
    with pytest.raises(HarnessError, match=r"holds results\.csv, which report did not write"):
        report(folders, out)
    assert {file.name: file.read_text() for file in out.iterdir()} == {"results.csv": "my own"}
    (out / "results.csv").rename(out / "mine.csv")
    report(folders, out)
    one_figure.clear()
    report(folders, out)
    assert ((out / "old.png").exists(), (out / "mine.csv").exists()) == (False, True)
    (out / "results.tex").write_text("polished for the paper")
    with pytest.raises(HarnessError, match=r"holds results\.tex"):
        report(folders, out)
    assert main(["report", str(folders[0]), "--out", str(out), "--overwrite"]) == 0
    assert "tabular" in (out / "results.tex").read_text()


def test_cpu_times_are_compared_only_on_one_cpu_with_equally_many_seeds_in_a_process(tmp_path):
    write_group(tmp_path, "uniform", range(5))
    write_group(tmp_path, "alone", range(5))
    write_group(tmp_path, "together", range(5), group={"seed": 0, "seeds": 5})
    write_group(tmp_path, "elsewhere", range(5), cpu="Another")
    said = reported(tmp_path).explanations.values()
    assert ["at 1.0x the CPU time" in text for text in said] == [True, False, False]


def test_a_real_run_without_an_estimate_is_listed_with_its_own_problems(workdir):
    # Each state shows one action, and leads to a state that the log never leaves.
    lines = [f"{episode},{episode},{episode % 2},1,{episode + 0.5}" for episode in range(12)]
    Path("log.csv").write_text("\n".join(["episode,obs,action,reward,next_obs", *lines]))
    summary = train("agent=bc steps=0 offline_updates=2 dataset.path=log.csv run_dir=a")
    assert (summary["estimated_return"], bool(summary["estimate_problems"])) == (None, True)
    [why] = reported(Path("a")).unscored["why"]
    assert all(problem in why for problem in summary["estimate_problems"])


def test_the_page_says_what_each_diagnostic_measures(workdir):
    Path("one.py").write_text(
        "import numpy as np\nfrom harness.buffers import Part, Selection, register\n\n@register('one')\n"
        "class One(Part):\n    def select(self, n, progress):\n"
        "        return Selection(np.full(n, self.store.start))\n"
    )
    train("buffer=one plugins=one.py run_dir=a")
    found = reported(Path("a"))
    assert (found.results["buffer/ess"][0], found.results["buffer/draw_ess"][0] < 0.1) == (1, True)
    assert "buffer/draw_ess is 1 for uniform draws, and falls as replay concentrates" in found.page({})
    assert "buffer/ess is the effective sample size of the importance weights" in found.page({})
