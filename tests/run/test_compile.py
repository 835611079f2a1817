import contextlib
import json
import logging
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from training import interrupt, slow, summary, train, trainer_for, without_inductor

from benchmarks.kill import outcome
from harness import HarnessError, load_policy
from harness.agents import gradient
from harness.compile import compiler, product, torch_private
from harness.compile.executor import Backend, prepare
from harness.compile.signature import CannotCompile, signature
from harness.compile.vector import VectorAgent
from harness.config import presets
from harness.training import precompile

pytestmark = pytest.mark.usefixtures("workdir")
needs_compiler = pytest.mark.skipif(not compiler.available(), reason="no C++ compiler")
NATIVE = "compile=true agent.hidden=[40,40]"  # wide enough for the product of product.cpp
SMALL = {
    "ceer": "env=minatar",
    "r2d2": "buffer.length=2 agent.burn_in=1 agent.memory=4",
    "td3": "agent.policy_delay=1",
    "td3_bc": "agent.policy_delay=1",
    "ebu": "env=cartpole",
}


def assert_agree(line):
    """Five updates of every seed, compiled and eager."""
    states = []
    for compiled in (False, True):
        trainer = trainer_for(f"{line} offline_updates=0", Backend(compile=compiled, strict=True))
        first = {key: tensor.clone() for key, tensor in trainer.agents[-1].state.items()}
        while trainer.clock.updates < 5:
            trainer.train(trainer.step + 1)
            assert not any(run.error for run in trainer.runs)
        states.append([agent.state for agent in trainer.agents.agents])
    torch.testing.assert_close(*states, atol=1e-5, rtol=1e-4)
    assert max((states[1][-1][key] - first[key]).abs().max() for key in first if f"{key}.m" in first) > 1e-4


@pytest.mark.sampled
@pytest.mark.parametrize("agent", slow(presets.files("agent"), "per", "qrdqn", "rlpd", "td3_bc", "cql", "bc"))
def test_every_agent_traces_for_several_seeds_and_agrees_with_eager(agent):
    with without_inductor():
        assert_agree(f"agent={agent} seeds=2 {SMALL.get(agent, '')}")


@needs_compiler
@pytest.mark.parametrize("agent", ["dqn", "sac"])
@pytest.mark.slow
def test_native_code_for_several_seeds_agrees_with_eager(agent):
    assert_agree(f"agent={agent} seeds=2 agent.hidden=[64] train.batch_size=128")


@needs_compiler
def test_a_compiled_run_acts_as_an_eager_one_and_resumes_exactly():
    assert train(f"{NATIVE} run_dir=whole")["compile"]
    interrupt(f"{NATIVE} run_dir=broken")
    train(f"{NATIVE} run_dir=broken")
    assert outcome(Path("whole")) == outcome(Path("broken"))
    train(f"{NATIVE} compile=false run_dir=eager")
    torch.testing.assert_close(
        *(load_policy(run).agent.state for run in ("whole", "eager")), atol=2e-6, rtol=1e-4
    )


@needs_compiler
def test_seeds_with_large_networks_share_a_lone_runs_code_and_give_its_bits(monkeypatch):
    alone = [train(f"{NATIVE} seed={seed}")["weights_sha256"] for seed in (0, 1)]
    monkeypatch.setattr("harness.compile.function._VMAP_BYTES", 0)
    monkeypatch.setattr(compiler, "_build", None)
    assert [run["weights_sha256"] for run in train(f"{NATIVE} seeds=2")["runs"]] == alone


@needs_compiler
def test_the_cache_ignores_seed_and_rate_and_survives_damage(workdir, monkeypatch):
    expected = train(NATIVE)["weights_sha256"]
    cache = shutil.copytree(compiler.cache_folder(), workdir / "cache")
    monkeypatch.setenv("HARNESS_CACHE", str(cache))
    good = {entry.name[:32]: entry.read_bytes() for entry in cache.glob("*.pt2")}
    keys, builds, key = [], [], compiler._key
    monkeypatch.setattr(compiler, "_key", lambda *args: keys.append(key(*args)) or keys[-1])
    monkeypatch.setattr(compiler, "_build", lambda *_: builds.append(keys[-1]) or good[keys[-1]])
    train(f"{NATIVE} seed=5 agent.lr=0.5 agent.epsilon.end=0.3 train.gamma=0.5")
    assert not builds
    entry = next(cache.glob(f"{keys[-1]}*.pt2"))
    entry.write_bytes(entry.read_bytes()[:1000])
    assert train(NATIVE)["weights_sha256"] == expected
    assert builds == [keys[-1]]


@pytest.mark.parametrize(
    "line", ["agent=dqn", "agent=per seeds=2", "agent=rainbow env=taxi", "agent=sac env.num=2", "agent=td3"]
)
def test_the_update_that_is_compiled_ahead_is_the_one_that_the_run_asks_for(line, monkeypatch):
    asked = []
    monkeypatch.setattr(compiler, "load", lambda identity, *_: asked.append(identity) or (lambda _: None))
    trainer = trainer_for(line, Backend(compile=True, strict=True, known_pure=True))
    while not trainer.clock.updates:
        trainer.train(trainer.step + 1)
    _act, update = asked
    precompile.compile_update(json.loads(json.dumps(precompile.describe(trainer))))
    assert asked[2:] == [update]


@needs_compiler
@pytest.mark.slow
def test_a_second_process_puts_the_update_in_the_cache(workdir, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(workdir / "cache"))
    trainer, ends = trainer_for("agent=dqn", Backend(compile=True, strict=True, known_pure=True)), []
    precompile.precompile_update(trainer, SimpleNamespace(callback=ends.append))
    wait, _terminate = ends
    assert wait() == 0
    misses = []
    trainer.backend.on_cache_miss = lambda: misses.append(trainer.step)
    while not trainer.clock.updates:
        trainer.train(trainer.step + 1)
    assert misses == [0]  # only act's


@pytest.mark.parametrize(("factor", "sound"), [(2, True), (2.0001, True), (-2, False)])
def test_native_code_with_other_results_is_neither_used_nor_cached(factor, sound, workdir, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(workdir))
    monkeypatch.setattr(product, "is_used", lambda: False)
    monkeypatch.setattr(
        torch_private, "write_package", lambda _, __, path, *___, fresh: path.write_text("code")
    )
    monkeypatch.setattr(torch_private, "load_package", lambda _: lambda tensors: tensors[0].mul_(factor))
    with contextlib.nullcontext() if sound else pytest.raises(CannotCompile, match="other results"):
        compiler.load("double", lambda: lambda x: x.mul_(2), [torch.ones(3)])
    assert any(workdir.glob("*.pt2")) == sound


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize(("residue", "sound"), [(2e-7, True), (1e-2, False)])
def test_a_deviation_that_is_zero_but_for_rounding_does_not_refuse_native_code(unit, residue, sound):
    def uncompiled(returns, deviation):
        deviation.fill_(residue * unit)

    tensors = [torch.full((32,), 3.0 * unit), torch.zeros(())]
    assert compiler._agrees(lambda tensors: tensors[1].zero_(), uncompiled, tensors) == sound


def key(function, x):
    return tuple(signature(lambda x: [function(x)], [x], []))


def test_the_key_follows_the_code_and_its_constants():
    functions = [
        lambda x: x * 2,
        lambda x: x * 3,
        lambda x: x + 2,
        lambda x: x * torch.tensor([1.0, 2]),
        lambda x: x * torch.tensor([1.0, 3]),
    ]
    keys = [key(function, torch.ones(2)) for function in functions]
    assert len(set(keys)) == len(keys)
    assert key(functions[0], torch.zeros(2)) == keys[0] != key(functions[0], torch.ones(3))
    assert key(functions[0], torch.ones(2, 2)) != key(functions[0], torch.ones(2, 2).T)


def test_the_key_follows_a_custom_backward_pass():
    def with_scale(scale):
        class Scale(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.clone())
            backward = staticmethod(lambda _, grad: grad * scale)

        return key(lambda x: gradient(lambda w: (Scale.apply(w).sum(),), x)[0], torch.ones(2))

    assert with_scale(0.5) == with_scale(0.5) != with_scale(-1.0)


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
        return {"n": state["n"] + 1}, [inputs[1] + impure(inputs[1]) // 9]

    state, arrays, backend = {"n": torch.zeros(())}, [np.ones(2)], Backend(compile=True)
    team = VectorAgent([SimpleNamespace(state=state)])
    with caplog.at_level(logging.WARNING):
        assert prepare("f", [function], team, [], arrays, backend).joined(0, arrays)[0].tolist() == [1, 1]
    assert reason in caplog.text
    assert backend.uncompiled == {"f"}
    assert state["n"] == 1
    with pytest.raises(HarnessError, match=reason):
        prepare("f", [function], team, [], arrays, Backend(compile=True, strict=True))


def test_without_a_compiler_auto_says_so_and_true_refuses(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    interrupt("compile=auto steps=1e5 run_dir=a")
    assert summary("a")["compile"] is False
    assert capsys.readouterr().out.count("no C++ compiler") == 1
    with pytest.raises(HarnessError, match=r"needs a C\+\+ compiler"):
        train("compile=true")


@pytest.mark.parametrize("command", ["false", "true"])
def test_a_compiler_that_builds_nothing_counts_as_none(command, monkeypatch, capsys):
    monkeypatch.setenv("CXX", command)
    monkeypatch.setattr(compiler, "_build", None)
    interrupt("compile=auto steps=1e5 run_dir=a")
    assert summary("a")["compile"] is False
    assert capsys.readouterr().out.count("does not work") == 1


@needs_compiler
def test_a_compiler_that_fails_on_torchs_code_is_found_out(workdir, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(workdir / "cache"))
    monkeypatch.setattr(torch_private, "write_package", lambda *_, fresh: 1 / 0)
    assert not compiler.compiles_tensors.__wrapped__()


@pytest.mark.parametrize(
    "module",
    ["torch.utils._python_dispatch", "torch.fx.experimental.proxy_tensor", "torch._inductor.utils", None],
)
def test_a_private_name_that_torch_has_moved_costs_only_speed(module, workdir, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(workdir / "cache"))
    if module:
        monkeypatch.setitem(sys.modules, module, None)
    else:
        monkeypatch.setattr(compiler, "_build", lambda *_: b"")
        monkeypatch.delattr(torch._C, "_aoti")
    agents, backend = VectorAgent([SimpleNamespace(state={})]), Backend(compile=True)
    call = prepare("f", [lambda _, inputs, __: ({}, [inputs[1] * 2])], agents, [], [np.ones(2)], backend)
    assert (call.joined(0, [np.ones(2)])[0].tolist(), backend.uncompiled) == ([2, 2], {"f"})


@pytest.mark.slow
def test_bf16_stays_near_float32_resumes_exactly_and_needs_its_instructions(monkeypatch):
    wide = "agent=plain_dqn agent.hidden=[64,64] train.batch_size=64"
    monkeypatch.setattr(compiler, "cpu", lambda: {"model": "any", "features": "avx512_bf16"})
    with without_inductor():
        plain = train(f"{wide} compile=true run_dir=plain")
        rounded = train(f"{wide} compile=bf16 run_dir=whole")
        interrupt(f"{wide} compile=bf16 run_dir=broken")
        train(f"{wide} compile=bf16 run_dir=broken")
        assert outcome(Path("whole")) == outcome(Path("broken"))
        assert (rounded["compile"], rounded["weights_sha256"] == plain["weights_sha256"]) == ("bf16", False)
        first, second = (load_policy(run).values(np.zeros(4, np.float32)) for run in ("plain", "whole"))
        assert second == pytest.approx(first, abs=0.02)
        interrupt(f"{wide} compile=bf16 run_dir=moved")
        monkeypatch.setattr(compiler, "cpu", lambda: {"model": "any", "features": "avx2"})
        with pytest.raises(HarnessError, match="a CPU with bf16 instructions"):
            train(f"{wide} compile=bf16 run_dir=other")
        assert not train(f"{wide} compile=bf16 run_dir=moved")["exact"]
