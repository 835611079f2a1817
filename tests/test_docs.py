"""Runs the commands that the README and the docs show, page by page, shrunk to smoke size."""

import re
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import harness

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL = {
    "steps": "48",
    "offline_updates": "2",
    "compile": "false",
    "agent.hidden": "[8]",
    "train.learning_starts": "32",
}
SMALL |= {"eval.episodes": "1", "eval.final_episodes": "1", "eval.max_steps": "5", "eval.every": "0"}
SMALL |= {"buffer.capacity": "500"}


def commands(page):
    text = page.read_text().replace("\\\n", " ")
    return [
        shlex.split(line, comments=True)
        for line in re.findall(r"^ *python -m harness\b(.*)", text, re.MULTILINE)
    ]


def shrunk(words):
    if words and words[0] == "resume":
        return [re.sub(r"^steps=.*", "steps=64", word) for word in words]
    if words and "=" not in words[0] and not words[0].startswith("-"):
        return [
            "30" if before in ("--steps", "--episodes") else word
            for before, word in zip(["", *words], words, strict=False)
        ]
    keys = {word.partition("=")[0] for word in words}
    small = dict(SMALL)
    if "agent=soft_sarsa" in words:
        del small["agent.hidden"]
    if "dataset.path" not in keys:
        del small["offline_updates"]
    elif "steps" not in keys:
        del small["steps"]
    # The launchers have tests of their own, and starting their workers is slow.
    kept = [word for word in words if word.partition("=")[0] not in (*small, "hydra/launcher")]
    kept = ["seed=range(1)" if re.match(r"seed=.*(range|,)", word) else word for word in kept]
    return kept + [f"{key}={value}" for key, value in small.items()]


def write_dataset(path, obs, actions):
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["observations"], file["actions"] = (
            rng.uniform(-1, 1, (40, obs)),
            rng.uniform(-1, 1, (40, actions)),
        )
        file["rewards"], file["terminals"] = rng.normal(size=40), np.arange(40) % 10 == 9


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(page, cli):
    shutil.copytree(ROOT / "examples", "examples")
    write_dataset("hopper.hdf5", 11, 3)
    write_dataset("pendulum.hdf5", 3, 1)
    if "runs/x " in page.read_text():
        harness.train(shrunk(["run_dir=runs/x"]))
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page.read_text(), re.DOTALL):
        Path(name).write_text(code)
    for words in commands(page):
        code, said = cli(shlex.join(shrunk(words)))
        assert code == 0, f"{words}\n{said}"


def test_the_python_example_runs(workdir):
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)[1], names)
    assert names["action"] in (0, 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
