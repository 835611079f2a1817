"""``--multirun``: names each job's folder, keeps one failure from stopping the rest, and sums up."""

import contextlib
import hashlib
import itertools
import json
import math
import os
import re
import shlex
import shutil
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from harness.config.compose import compose, hydra_app, parse_all, quoted, to_dict, values
from harness.config.resolve import accepted_keys, check_keys, key_of, resolve
from harness.errors import HarnessError, require
from harness.runs.folder import RunFolder, new_folder

# The choice of launcher or sweeper -> its plugin, and our extra.
_ENGINES = {
    "joblib": ("hydra_joblib_launcher", "joblib"),
    "slurm": ("hydra_submitit_launcher", "slurm"),
    "submitit": ("hydra_submitit_launcher", "slurm"),
    "ray": ("hydra_ray_launcher", "ray"),
    "optuna": ("hydra_optuna_sweeper", "optuna"),
}
_RAY = {
    "hydra.launcher.ray.init.include_dashboard": "false",
    "hydra.launcher.ray.remote.num_cpus": "${threads}",
}


def job_name(overrides: list[str], fixed: frozenset[str]) -> str:
    """``buffer-per_seed-3``: what differs. A path with ``=`` would need quoting in an override."""
    pairs = [(key_of(line), line.partition("=")[2]) for line in overrides if key_of(line) not in fixed]
    pairs.sort(key=lambda pair: (pair[0] == "seed", pair[0]))
    exact = "_".join(f"{key}-{value}" for key, value in pairs)
    name = re.sub(r"[^\w.-]+", "-", exact).strip("-")[:120] or "run"
    # Values that only differ in what was replaced or cut must not share a folder.
    return name if name == exact or not exact else f"{name}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"


@dataclass
class _Plan:
    """What a launcher's worker needs to know. It is pickled with the task."""

    root: Path
    outcomes: Path  # a job's own folder cannot tell that the job was refused for holding another run
    cwd: Path
    fixed: frozenset[str]
    keys: frozenset[str]

    def run(self, config: DictConfig, overrides: list[str]) -> float:
        from harness.runs.job import run

        with contextlib.suppress(OSError):
            os.chdir(self.cwd)
        folder = RunFolder(self.root / job_name(overrides, self.fixed))
        outcome: dict[str, Any] = {"status": "interrupted"}
        try:
            job = resolve(to_dict(config), overrides, self.keys)
            job.config.run_dir, job.in_sweep = str(folder.path), True
            outcome = run(job)
        except Exception as error:
            outcome = self._failed(folder, error, overrides)
        finally:
            with contextlib.suppress(OSError):  # a requeued job outlives the command that launched it
                (self.outcomes / folder.path.name).write_text(json.dumps(outcome))
        print(f"{_line(folder.path.name, outcome)}\n", end="", flush=True)  # one write, so lines never mix
        return math.nan if outcome.get("final_return") is None else float(outcome["final_return"])

    @staticmethod
    def _failed(folder: RunFolder, error: Exception, overrides: list[str]) -> dict[str, Any]:
        cause = str(error) if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}"
        if not folder.used:  # refused before it started: leave a trace for the report
            with contextlib.suppress(OSError, HarnessError):
                folder.path.mkdir(exist_ok=True)
                (folder.path / "run.log").write_text(traceback.format_exc(), encoding="utf-8")
                typed = [line.lstrip("+") for line in overrides]
                folder.update_summary(status="failed", error=cause, overrides=typed)
        return {"status": "failed", "error": cause}


def _line(name: str, outcome: dict[str, Any], width: int = 0) -> str:
    detail = " ".join((outcome.get("error") or "").split())[:300]
    if not detail and outcome.get("final_return") is not None:
        detail = f"final_return {outcome['final_return']:.2f}"
    return f"{name:{width}}  {outcome['status']:11}  {detail}".rstrip()


def _choices(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    return [f"{override.get_key_element()}={text}" for text in override.sweep_string_iterator()]


def _sweep_keys(parsed: dict[str, Override]) -> frozenset[str]:
    """The keys that some job's agent or buffer takes. Refuses a key that none does."""
    keys: set[str] = set()
    chosen = [_choices(parsed[group]) for group in ("agent", "buffer", "experiment") if group in parsed]
    for groups in itertools.product(*chosen):
        with contextlib.suppress(HarnessError):  # that job will say so
            keys |= accepted_keys(compose(list(groups)))
    if keys:
        check_keys(parsed, keys, "any job of this sweep")
    return frozenset(keys)


def sweep(overrides: list[str], own_presets: bool) -> int:
    parsed = parse_all(overrides, sweep=True)
    if "run_dir" in parsed:
        raise HarnessError("A sweep names each job's run_dir. Choose their parent with hydra.sweep.dir=PATH.")
    for key in {"hydra/launcher", "hydra/sweeper"} & set(parsed):
        if engine := _ENGINES.get(str(parsed[key].value()).partition("_")[0]):
            require(f"hydra_plugins.{engine[0]}", engine[1], str(parsed[key].input_line))
    keys = frozenset() if own_presets else _sweep_keys(parsed)
    given = parsed.pop("hydra.sweep.dir", None)
    root = (Path(str(given.value())).expanduser() if given else new_folder("sweep")).resolve()
    root.mkdir(parents=True, exist_ok=True)
    fixed = frozenset(key for key, override in parsed.items() if not override.is_sweep_override())
    plan = _Plan(root, Path(tempfile.mkdtemp(prefix=".outcomes-", dir=root)), Path.cwd(), fixed, keys)
    outcomes: dict[str, Any] = {}
    if "hydra/sweeper" not in parsed and all(values(override) for override in parsed.values()):
        for job in itertools.product(*map(_choices, parsed.values())):
            if (name := job_name(list(job), fixed)) in outcomes:
                raise HarnessError(f"The sweep has the job {name} twice. Remove the repeated value.")
            outcomes[name] = {"status": "not finished"}

    def task(config: DictConfig) -> float:
        return plan.run(config, list(HydraConfig.get().overrides.task))

    print(f"Sweep folder: {root}", flush=True)
    lines = [str(override.input_line) for override in parsed.values()]
    lines += [f"hydra.sweep.dir={quoted(str(root))}", "hydra.mode=MULTIRUN"]
    if "hydra/launcher=ray" in lines:
        lines += [f"++{key}={value}" for key, value in _RAY.items() if key not in parsed]
    crashed = False
    try:
        with hydra_app() as app:
            app.multirun("config", task, lines)
    except (HarnessError, KeyboardInterrupt, SystemExit):
        if not any(plan.outcomes.iterdir()):
            raise
        crashed = True
    except Exception as error:  # such as a worker killed for its memory
        crashed = True
        print(f"The launcher failed: {type(error).__name__}: {error}", file=sys.stderr)
    finally:
        for file in plan.outcomes.iterdir():
            outcomes[file.name] = json.loads(file.read_text() or '{"status": "interrupted"}')
        shutil.rmtree(plan.outcomes, ignore_errors=True)
    return max(_sum_up(root, outcomes), crashed)


def _sum_up(root: Path, outcomes: dict[str, Any]) -> int:
    width, where = max(map(len, outcomes), default=0), shlex.quote(str(root))
    finished = sum(outcome["status"] == "finished" for outcome in outcomes.values())
    print("", *(_line(name, outcome, width) for name, outcome in outcomes.items()), sep="\n")
    print(f"{finished} of {len(outcomes)} jobs finished.")
    if finished < len(outcomes):
        print(f"See each job's run.log. To resume the rest, run this again with hydra.sweep.dir={where}")
    print(f"Compare them: python -m harness report {where}\nWatch them:   tensorboard --logdir {where}")
    return int(finished < len(outcomes))
