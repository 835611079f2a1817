"""Runs the code blocks of the README and the docs: each page in order, in an empty folder, at smoke size.

- `sh`: each line is run.
- `python`: run, with the names of the page's earlier blocks.
- A block that starts with a comment such as `# mine.py` or `# conf/env/mine.yaml` is saved as that file.
  So is any block after `<!-- file: NAME -->`.
- A block after `<!-- long -->` is not run, but its commands' options and training keys are checked.
- A block after `<!-- sketch -->` is a fragment. `text`, `json` and the like show output.

Every page may use `examples/`, `hopper.hdf5`, `pendulum.hdf5` and the finished run `runs/x`.
`make docs` checks the links.
"""

import ast
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest
import yaml

import harness
from harness import plugins, registry
from harness.analysis.compare import suite
from harness.analysis.report import figures
from harness.commands import sweep_plan
from harness.commands.arguments import Parser
from harness.commands.cli import COMMANDS, command
from harness.config import compose
from harness.config.overrides import parse_all
from harness.config.plan import Composer
from harness.runs import job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/tutorials/*.md"))]
FENCE = re.compile(r"(?:^ *<!-- (.*) -->\n)?^ *```(\w*)\n((?:.*\n)*?) *```$", re.MULTILINE)
OUTPUT = ("text", "json", "csv", "toml")
FILE_TOOLS = ("cat", "cp", "echo", "head", "ls", "mkdir", "mv", "tail")
STEPS, PERIOD = 48, 24


class Block(NamedTuple):
    mark: str
    language: str
    code: str

    @property
    def file(self):
        named = re.match(r"file: (.+)", self.mark) or re.match(r"# (\S+\.(?:py|ya?ml))\n", self.code)
        return Path(named[1]) if named else None

    @property
    def commands(self):
        lines = self.code.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def blocks(text):
    return [Block(mark, language, textwrap.dedent(code)) for mark, language, code in FENCE.findall(text)]


def shrink(config):
    """After the config has been checked as the page wrote it."""
    config.steps, config.offline_updates = min(config.steps, STEPS), min(config.offline_updates, 2)
    config.seeds, config.compile = min(config.seeds, 2), False
    train, evaluation = config.train, config.eval
    train.learning_starts, train.every, train.updates, train.batch_size = 32, 8, 1, min(train.batch_size, 16)
    evaluation.episodes, evaluation.final_episodes, evaluation.envs, evaluation.max_steps = 1, 1, 1, 5
    evaluation.every, config.log.every = min(evaluation.every, PERIOD), PERIOD
    if config.buffer.get("capacity"):
        config.buffer["capacity"] = min(config.buffer["capacity"], 500)
    if config.agent.get("hidden"):
        config.agent["hidden"] = [8]


def shrunk(words):
    """What a command line holds beside the config."""
    # The launchers have tests of their own, and starting their workers is slow.
    words = [word for word in words if not re.match(r"\+*hydra[/.]launcher", word)]
    words = [re.sub(r"^seed=.*(range|,).*", "seed=range(1)", word) for word in words]
    words = [re.sub(r"(?<=n_trials=).*", "2", word) for word in words]
    if words[:1] == ["resume"]:
        return [re.sub(r"^steps=.*", f"steps={STEPS + 16}", word) for word in words]
    if words[:1] == ["compare"]:
        if "--league" in words:  # whose shipped results are not those of a smoke run
            words = ["compare", "uniform", *(word for word in words[1:] if word != "--league")]
        return [*words, "--jobs", "1", "--budget", "1"]
    counts = {"--steps": "30", "--episodes": "2"}
    return [counts.get(before, word) for before, word in zip(["", *words], words, strict=False)]


@pytest.fixture
def small(monkeypatch):
    def after(module, name, change):
        real = getattr(module, name)

        def changed(*args, **kwargs):
            change(result := real(*args, **kwargs))
            return result

        monkeypatch.setattr(module, name, changed)

    def one_look_at_one_task(chosen):
        chosen.tasks, chosen.looks = chosen.tasks[:1], [1]

    def call_soon(callbacks):
        for callback in callbacks:
            callback.every = min(callback.every, PERIOD)

    for name in COMMANDS:
        command(name)  # one that is first imported under the patches would keep them for later tests
    after(compose, "Job", lambda made: shrink(made.config))
    after(suite, "choose", one_look_at_one_task)
    after(job, "users_callbacks", call_soon)
    monkeypatch.setattr(figures, "draw", lambda *_: {})


@pytest.fixture
def notebook(monkeypatch):
    """The names of a page's Python blocks, which are like a notebook's cells."""
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    yield vars(module)
    for classes in registry.REGISTRIES.values():
        classes.forget("page")


def furnish(text):
    shutil.copytree(ROOT / "examples", "examples")
    rng = np.random.default_rng(0)
    for name, obs, actions in (("hopper", 11, 3), ("pendulum", 3, 1)):
        with h5py.File(f"{name}.hdf5", "w") as file:
            file["observations"] = rng.uniform(-1, 1, (40, obs))
            file["actions"] = rng.uniform(-1, 1, (40, actions))
            file["rewards"], file["terminals"] = rng.normal(size=40), np.arange(40) % 10 == 9
    if re.search(r"(?<!run_dir=)runs/x\b", text) and "run_dir=runs/x" not in text:
        harness.train(["run_dir=runs/x"])


def run_command(words, cli):
    if words[:3] == ["python", "-m", "harness"]:
        code, said = cli(shlex.join(shrunk(words[3:])))
        assert code == 0, f"{shlex.join(words)}\n{said}"
    elif words[0] == "pytest":
        assert pytest.main([*words[1:], "-p", "no:cacheprovider"]) == 0
    elif words[0] == "python" and words[1].endswith(".py") and len(words) == 2:
        runpy.run_path(words[1], run_name="__main__")
    else:
        assert words[0] in FILE_TOOLS, f"Put `{shlex.join(words)}` in a block marked <!-- long -->."
        subprocess.run(words, check=True, capture_output=True)


class Parsed(Exception):
    pass


class ParserOnly(Parser):
    def parse(self):
        super().parse()
        raise Parsed


def check_keys(words):
    overrides = [word for word in words[3:] if word not in ("-m", "--multirun")]
    if words[:3] != ["python", "-m", "harness"]:
        return
    if words[3] in COMMANDS:
        with pytest.raises(Parsed):
            command(words[3])(ParserOnly(words[3], words[4:]))
    elif all(re.match(r"[\w./+]+=", word) for word in overrides):
        sweep_plan.shared_keys(sweep_plan.plans(Composer(), parse_all(overrides, sweep=True)).values())


def run_block(block, cli, names):
    if block.file:
        block.file.parent.mkdir(parents=True, exist_ok=True)
        block.file.write_text(block.code, encoding="utf-8")
    if block.mark == "sketch" or block.language in OUTPUT:
        return
    if block.language == "sh":
        for words in block.commands:
            check_keys(words) if block.mark == "long" else run_command(words, cli)
    elif block.language == "yaml":
        assert isinstance(yaml.safe_load(block.code), dict)
    elif block.language != "python":
        pytest.fail(f"Give this block a language, such as sh, python or text:\n{block.code}")
    elif block.mark == "long" or "__main__" in block.code:
        ast.parse(block.code)
    elif block.file and block.file.name.startswith("test_"):
        pass  # a later `pytest` imports it
    elif block.file:
        plugins.load([str(block.file)])
        assert not registry.failures()
    else:
        exec(block.code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, cli, small, notebook):
    text = page.read_text(encoding="utf-8")
    found = blocks(text)
    assert 2 * len(found) == len(re.findall(r"^ *```", text, re.MULTILINE))
    furnish(text)
    for block in found:
        run_block(block, cli, notebook)


@pytest.mark.parametrize(
    "text",
    [
        "```sh\npython -m harness agent.lrr=1\n```",
        "<!-- long -->\n```sh\npython -m harness -m agent.lrr=1,2\n```",
        "<!-- long -->\n```sh\npython -m harness eval runs/x --episode-count 5\n```",
        "```sh\nmake train\n```",
        "```python\nimport harness\nharness.trian()\n```",
        "```python\n# mine.py\nfrom harness import Nothing\n```",
    ],
)
def test_a_wrong_block_would_be_noticed(text, cli, notebook):
    [block] = blocks(text)
    with pytest.raises((AssertionError, AttributeError, SystemExit, harness.HarnessError)):
        run_block(block, cli, notebook)
