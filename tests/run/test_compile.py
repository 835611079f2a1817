import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from training import interrupt, summary, tiny, train

from benchmarks.kill import outcome
from harness import HarnessError, load_policy
from harness.compute import compiler
from harness.compute.executor import Backend, runner
from harness.config import presets
from harness.config.compose import configure
from harness.training.build import build
from harness.training.loop import Trainer

pytestmark = pytest.mark.usefixtures("workdir")
needs_compiler = pytest.mark.skipif(not compiler.available(), reason="no C++ compiler")
SMALL = {
    "ceer": "env=minatar",
    "r2d2": "buffer.length=2 agent.burn_in=1 agent.memory=4",
    "td3": "agent.policy_delay=1 agent.hidden=[64] train.batch_size=128",
    "td3_bc": "agent.policy_delay=1",
    "ebu": "env=cartpole",
}


@needs_compiler
@pytest.mark.parametrize("agent", presets.files("agent"))
def test_compiled_and_eager_updates_agree(agent, workdir):
    config, states = configure(tiny(f"agent={agent} {SMALL.get(agent, '')}")).config, []
    for compiled in (False, True):
        trainer = Trainer(config, build(config, workdir), Backend())
        trainer.learner._backend = Backend(compile=compiled, strict=True)
        trainer.envs.reset()
        first = {key: tensor.clone() for key, tensor in trainer.agent.state.items()}
        while trainer.updates < 5:
            trainer.tick()
        states.append(trainer.agent.state)
    torch.testing.assert_close(*states, atol=2e-6, rtol=1e-4)
    assert max((states[1][key] - first[key]).abs().max() for key in ("q", "actor") if key in first) > 1e-3


@needs_compiler
def test_a_compiled_run_acts_as_an_eager_one_and_resumes_exactly():
    assert train("compile=true run_dir=whole")["compile"]
    interrupt("compile=true run_dir=broken")
    train("compile=true run_dir=broken")
    assert outcome(Path("whole")) == outcome(Path("broken"))
    train("run_dir=eager")
    torch.testing.assert_close(
        *(load_policy(run)._agent.state for run in ("whole", "eager")), atol=2e-6, rtol=1e-4
    )


@needs_compiler
def test_the_cache_ignores_seed_and_rate_and_survives_damage(workdir, monkeypatch):
    expected = train("compile=true")["weights_sha256"]
    cache = shutil.copytree(compiler.cache_folder(), workdir / "cache")
    monkeypatch.setenv("HARNESS_CACHE", str(cache))
    good = {entry.name[:32]: entry.read_bytes() for entry in cache.glob("*.pt2")}
    keys, builds, key = [], [], compiler._key
    monkeypatch.setattr(compiler, "_key", lambda *args: keys.append(key(*args)) or keys[-1])
    monkeypatch.setattr(compiler, "_build", lambda *_: builds.append(keys[-1]) or good[keys[-1]])
    train("compile=true seed=5 agent.lr=0.5 agent.epsilon.end=0.3 train.gamma=0.5")
    assert not builds
    entry = next(cache.glob(f"{keys[-1]}*.pt2"))
    entry.write_bytes(entry.read_bytes()[:1000])
    assert train("compile=true")["weights_sha256"] == expected
    assert builds == [keys[-1]]


def test_the_key_follows_the_code_and_its_constants():
    functions = [
        lambda x: x * 2,
        lambda x: x * 3,
        lambda x: x + 2,
        lambda x: x * torch.tensor([1.0, 2]),
        lambda x: x * torch.tensor([1.0, 3]),
    ]
    keys = [compiler._key(function, [torch.ones(2)], [], "") for function in functions]
    assert len(set(keys)) == len(keys)
    assert compiler._key(functions[0], [torch.zeros(2)], [], "") == keys[0]
    assert compiler._key(functions[0], [torch.ones(3)], [], "") != keys[0]


@pytest.mark.parametrize(
    ("impure", "reason"),
    [
        (lambda x: x.sum().item(), "reads a tensor"),
        (lambda x: torch.rand(()), "generator"),
        (lambda x: x * np.random.rand(), "each call"),
    ],
)
def test_an_impure_function_runs_uncompiled_after_a_notice(impure, reason, caplog):
    def function(state, inputs, draw):
        return {"n": state["n"] + 1}, [inputs[0] + impure(inputs[0]) // 9]

    state, arrays, backend = {"n": torch.zeros(())}, [np.ones(2)], Backend(compile=True)
    with caplog.at_level(logging.WARNING):
        assert runner("f", function, state, None, arrays, backend)(arrays)[0].tolist() == [1, 1]
    assert reason in caplog.text
    assert backend.uncompiled == {"f"}
    assert state["n"] == 1
    with pytest.raises(HarnessError, match=reason):
        runner("f", function, state, None, arrays, Backend(compile=True, strict=True))


def test_without_a_compiler_auto_says_so_and_true_refuses(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    interrupt("compile=auto steps=1e5 run_dir=a")
    assert summary("a")["compile"] is False
    assert capsys.readouterr().out.count("no C++ compiler") == 1
    with pytest.raises(HarnessError, match=r"needs a C\+\+ compiler"):
        train("compile=true")
