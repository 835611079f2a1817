"""One run, from claiming its folder to its last status: finished, interrupted or failed."""

from __future__ import annotations

import contextlib
import errno
import importlib.metadata
import inspect
import logging
import os
import platform
import re
import shlex
import shutil
import traceback
from pathlib import Path
from typing import Any

import torch

import harness
from harness.agents.base import Agent
from harness.compute import compiler
from harness.compute.agents import move
from harness.compute.executor import Backend
from harness.config.resolve import key_of
from harness.config.schema import Config, Job
from harness.errors import HarnessError
from harness.runs import checkpoint
from harness.runs.console import Display
from harness.runs.folder import POLICIES, RunFolder, new_folder
from harness.runs.metrics import Logging
from harness.runs.process import Stop, Stopped, settings
from harness.training.build import build, choose_device
from harness.training.callbacks import Run, train
from harness.training.loop import Trainer
from harness.training.scoring import Evaluation
from harness.training.streams import stream_seed

log = logging.getLogger("harness")

_WORTH_COMPILING = 2_000  # updates
_PACKAGES = ("torch", "numpy", "numba", "gymnasium", "mujoco", "box2d", "ale-py")
_RESULTS = ("error", "final_return", "best_return", "final_success", "steps_per_second", "weights_sha256")


def run(job: Job) -> dict[str, Any]:
    """Train or resume, and return the summary. A failure or a signal is recorded, then raised."""
    config = job.config
    path = Path(config.run_dir).expanduser() if config.run_dir else None
    ours = path is None or not path.exists()
    try:
        label = "-".join([config.agent["name"], config.buffer["name"], config.env.id or "offline"])
        folder = RunFolder(path or new_folder(re.sub(r"[^\w.-]", "_", label)))
        folder.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HarnessError(
            f"Cannot make the run folder: {error}. Choose another with run_dir=PATH."
        ) from error
    config.run_dir = str(folder.path)
    process = settings(config.threads, stream_seed(config, "global"))
    with Stop() as stop, Display(quiet=job.in_sweep) as display, folder.locked(), process:
        try:
            summary = _claim_and_train(job, folder, stop, display)
        finally:
            if ours and not folder.used:  # refused before its first step
                shutil.rmtree(folder.path, ignore_errors=True)
        _say_result(summary, folder)
    return summary


def _claim_and_train(job: Job, folder: RunFolder, stop: Stop, display: Display) -> dict[str, Any]:
    config, earlier = job.config, dict[str, Any]()
    if folder.used:
        earlier = folder.summary()
        folder.check_same(config)
        if earlier.get("status") == "finished" and earlier["steps"] >= config.steps:
            log.info("This run has finished, and nothing was changed. A larger steps=N extends it.")
            return earlier
    else:
        folder.check_free()
    for notice in job.notices:
        log.warning(notice)
    parts = build(config, folder.path)
    if earlier.get("dataset_fingerprint") not in (None, parts.facts.get("dataset_fingerprint")):
        raise HarnessError(f"dataset.path does not hold the data that {folder.path} was started on.")
    backend = _backend(config, parts.agent, earlier)
    setting = _setting(config, backend)
    task = f"{config.env.id or 'a dataset'}, seed {config.seed}"
    log.info(f"Training {config.agent['name']} with {config.buffer['name']} on {task}.")
    evaluation = Evaluation(config, folder.path / POLICIES["best"], stop.check)
    logs, checkpoints = Logging(config, folder.path, display), checkpoint.Checkpoints(config, folder)
    backend.compiling = display.compiling
    with contextlib.closing(Trainer(config, parts, backend)) as trainer, contextlib.closing(logs):
        run = Run(parts, trainer, [evaluation, logs, checkpoints], earlier.get("notes", []))
        if earlier.get("steps") or earlier.get("updates"):
            for key, now in (setting | {"compile": backend.compile}).items():
                if earlier.get(key) != now:
                    run._note(f"'{key}' was {earlier.get(key)}, and is now {now}.")
            for plugin in folder.changed_plugins(config):
                run._note(f"The plugin {plugin} has changed.")
        _start(run, folder, must_resume=earlier.get("status") in ("finished", "interrupted"))
        folder.record(config)
        display.write_to(folder.path / "run.log")
        overrides = _reproducing(job, earlier)
        folder.update_summary(
            **{"status": "running"} | run._summary() | dict.fromkeys(_RESULTS) | parts.facts | setting,
            overrides=overrides,
        )
        display.follow(lambda: (trainer.step, trainer.end, trainer.speed()))
        return _train(run, checkpoints, folder, stop, display, earlier)


def _start(run: Run, folder: RunFolder, must_resume: bool) -> None:
    """Go back to the newest sound checkpoint, or begin."""
    if saved := checkpoint.newest(folder.path):
        saved.load_buffers(run._parts.buffers)
        run._restore(saved.state)
        log.info(f"Resumed from step {run.step:,}.")
    elif must_resume:
        raise HarnessError(f"{folder.path} has lost its checkpoints. Start again in another run_dir.")
    elif run._trainer.envs:
        run._trainer.envs.reset()
    for callback in run._callbacks:
        callback.start(run)
    run._trainer.stopwatch.set(saved.state["elapsed"] if saved else 0.0)


def _reproducing(job: Job, earlier: dict[str, Any]) -> list[str]:
    """The first command's overrides, with any that a resume changed."""
    return list({key_of(line): line for line in (*earlier.get("overrides", ()), *job.overrides)}.values())


def _train(
    run: Run,
    checkpoints: checkpoint.Checkpoints,
    folder: RunFolder,
    stop: Stop,
    display: Display,
    earlier: dict[str, Any],
) -> dict[str, Any]:
    reserve = folder.path / ".reserve"  # room for the last words, should the disk fill up
    try:
        reserve.write_bytes(os.urandom(1 << 15))
        torch.set_flush_denormal(True)
        try:
            train(run, stop.check)
            checkpoints.save(run)
            for callback in run._callbacks:
                callback.finish(run)
            run._flush()
            status = "finished"
        except Stopped:
            checkpoints.save(run)
            status = "interrupted"
    except Exception as error:
        reserve.unlink(missing_ok=True)
        where = f"The run failed at step {run.step:,}"
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = f"the disk is full ({error}). Free some space, then resume" if full else str(error)
        explained = full or isinstance(error, HarnessError)
        message = f"{where}: {cause}" if explained else f"{where}: {type(error).__name__}: {cause}"
        log.error(f"{message}\n{traceback.format_exc()}", extra={"where": "file"})
        with contextlib.suppress(OSError):
            folder.update_summary(**run._summary(), status="failed", error=message)
        if explained:
            raise HarnessError(f"{message}\nRun folder: {folder.path}") from error
        error.add_note(f"{where}. Run folder: {folder.path}")
        raise
    finally:
        reserve.unlink(missing_ok=True)
        display.hide_bar()
    if earlier.get("updates") and (
        lost := run._trainer.backend.uncompiled - set(earlier.get("uncompiled", ()))
    ):
        run._note(f"{' and '.join(sorted(lost))} ran compiled before, and could not be compiled now.")
    return folder.update_summary(**run._summary(), status=status)


def _backend(config: Config, agent: Agent, earlier: dict[str, Any]) -> Backend:
    device = choose_device(config.device, agent)
    move(agent, device)
    train, strict = config.train, config.compile is True
    updates = (
        config.offline_updates + max(config.steps - train.learning_starts, 0) // train.every * train.updates
    )
    # The choice follows from the config alone, and never from what the cache holds.
    wanted = earlier.get(
        "compile", updates >= _WORTH_COMPILING if config.compile == "auto" else config.compile
    )
    if wanted and device != "cpu":
        log.warning(f"Running uncompiled: compilation is for the CPU, and the device is {device}.")
        wanted = False
    if wanted and not compiler.available():
        if strict:
            raise HarnessError(
                "compile=true needs a C++ compiler. Install g++ or clang++, or use compile=auto."
            )
        log.warning("Running uncompiled, which is slower: there is no C++ compiler (g++, clang++ or $CXX).")
        wanted = False
    files = set()
    for cls in type(agent).__mro__[: type(agent).__mro__.index(Agent)]:
        if not cls.__module__.startswith("harness."):
            with contextlib.suppress(TypeError, OSError):  # defined in a notebook
                files.add(Path(inspect.getfile(cls)).read_text(errors="replace"))
    return Backend(device, wanted, strict, "".join(sorted(files)))


def _setting(config: Config, backend: Backend) -> dict[str, Any]:
    """What a run's bits depend on, besides its config and whether it is compiled."""
    versions = {"python": platform.python_version(), "replay-harness": harness.__version__}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    cpu = f"{compiler.cpu()['model']} ({torch.backends.cpu.get_cpu_capability()})"
    return {"device": backend.device, "threads": config.threads, "cpu": cpu, "versions": versions}


def _say_result(summary: dict[str, Any], folder: RunFolder) -> None:
    where = shlex.quote(str(folder.path))
    done = f"{summary['steps']:,} steps and {summary['updates']:,} updates"
    if summary["status"] == "interrupted":
        log.info(f"Interrupted and saved after {done}. To go on: python -m harness resume {where}")
    else:
        names = ("final_return", "best_return", "final_success", "final_normalized_score")
        scores = "".join(f"{name} {summary[name]:.2f}, " for name in names if summary.get(name) is not None)
        log.info(f"Finished {done}: {scores}{summary['steps_per_second']:,.0f} steps/s.")
    log.info(f"Run folder: {folder.path}")
    log.info(f"Watch it:   tensorboard --logdir {where}")
