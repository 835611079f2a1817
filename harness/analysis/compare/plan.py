"""Everything that is fixed before the first run: each arm's config on each task, and its seeds."""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from harness import params
from harness.analysis.compare import arms as arming
from harness.analysis.compare.arms import RATE, Arm, Candidate, Search
from harness.analysis.compare.suite import Overrides, Suite, SuiteTask, keyed
from harness.analysis.report.text import spell
from harness.buffers.joining import rules
from harness.compile import compiler
from harness.config.compose import accepted_keys, configure, shadowing_notices
from harness.config.overrides import key_of, literal
from harness.config.schema import Config, class_name, flatten
from harness.errors import HarnessError, Unsupported, suggest
from harness.registry import AGENTS, BUFFERS
from harness.runs import fingerprint
from harness.runs.runner import JobSpec
from harness.training.build import load_inputs
from harness.training.run import make_runs

_DEFAULTS = ["seed=1000", "seeds=8"]  # the first fresh seed, and a block's size. Tuning starts at seed 0
_EVALUATIONS = 10
_COPY_SEEDS = 1_000_000  # between the seeds of equal arms
_TASK_KEYS = ("env.id", "env.kwargs", "env.max_episode_steps", "eval.", "steps", "offline_updates")


def slug(name: str) -> str:
    return re.sub(r"[^\w+-]+", "_", name).strip("_")[:60] or "_"


class SeedBlock(NamedTuple):
    """Seeds that train together in one process."""

    job: JobSpec
    seeds: range
    inputs: dict[str, Any]  # the identity that its runs must have
    steps: int  # of all its runs


@dataclass(eq=False)
class ArmOnTask:
    arm: Arm
    task: SuiteTask
    overrides: Overrides
    optional: frozenset[str]  # keys that are dropped if the arm's agent or buffer lacks them
    config: Config
    other_arms: frozenset[str] = frozenset()  # plugin modules that count only where they are used
    inputs: dict[str, Any] = field(default_factory=dict)  # see `fingerprint.inputs`

    def lines(self, candidate: Candidate) -> list[str]:
        """What a candidate changes on this task."""
        rate = [f"{RATE}={self.config.agent['lr'] * candidate.factor:.3g}"] if candidate.factor != 1 else []
        return [*rate, *candidate.lines]

    def configured(self, candidate: Candidate) -> Config:
        lines = self.overrides | keyed(self.lines(candidate))
        return configure(list(lines.values()), sweep_keys=self.optional).config

    def setting(self, candidate: Candidate, among: Sequence[Candidate]) -> dict[str, str]:
        """A candidate's value of each key that some of ``among`` change."""
        usual = flatten(params.plain(self.config))
        keys = sorted({key_of(line) for each in among for line in self.lines(each)})
        own = dict(line.split("=", 1) for line in self.lines(candidate))
        return {key: own.get(key) or spell(usual.get(key)) for key in keys}

    @property
    def parts(self) -> dict[str, type]:
        return rules.classes(class_name(self.config.buffer))

    def suggested(self) -> dict[str, list[str]]:
        """The keys that are annotated with `Tune` and that nobody has set, with a line for each value."""
        found, usual = {}, flatten(params.plain(self.config))
        classes = [("buffer", name.rpartition(".")[2], cls) for name, cls in self.parts.items()]
        for kind, label, cls in [("agent", "", AGENTS.get(class_name(self.config.agent))), *classes]:
            for name, parameter in params.parameters(cls).items():
                keys = [f"{kind}.{label}.{name}", f"{kind}.{name}"]  # joined parts may share a key's name
                key = next((key for key in keys if key in usual), None)
                values = params.tuned_values(parameter.kind)
                if key and values and self.overrides.keys().isdisjoint(keys):
                    found[key] = ["", *(f"{key}={literal(new, key)}" for new in values if new != usual[key])]
        return found

    def block(self, out: Path, candidate: Candidate, index: int | None) -> SeedBlock:
        """A block of fresh seeds, or with None the tuning's.

        Its folder is named for all that it depends on, so a later command finds it only while it still holds.
        """
        size, lines = self.config.seeds, self.lines(candidate)
        first = self.arm.copy * _COPY_SEEDS + (0 if index is None else self.config.seed + index * size)
        config = params.plain(self.config) | {"seed": None, "plugins": None}
        identity = json.dumps([config, lines, self.inputs], sort_keys=True).encode()
        name = f"{slug(self.task.name)}-{hashlib.sha256(identity).hexdigest()[:12]}"
        folder = out / ("tuning" if index is None else "runs") / slug(self.arm.name) / name / f"from-{first}"
        overrides = tuple((self.overrides | keyed([*lines, f"seed={first}"])).values())
        job = JobSpec(overrides, folder, self.optional, other_arms=self.other_arms)
        return SeedBlock(job, range(first, first + size), self.inputs, size * self.config.last_step)


@dataclass
class ComparisonPlan:
    suite: Suite
    arms: list[Arm]  # the baseline first
    cells: dict[Arm, dict[str, ArmOnTask]] = field(default_factory=dict)  # by the tasks that the arm fits
    searches: dict[Arm, Search] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def seeds(self) -> int:
        """In one block."""
        return next(iter(self.cells[self.arms[0]].values())).config.seeds

    @property
    def sizes(self) -> list[int]:
        """The seeds at each analysis."""
        return [blocks * self.seeds for blocks in self.suite.looks]

    def steps(self, arm: Arm) -> int:
        """Of one seed on each of the arm's tasks."""
        return sum(cell.config.last_step for cell in self.cells[arm].values())


def make(suite: Suite, arms: list[Arm], common: Overrides, budget: int) -> ComparisonPlan:
    """Raises for whatever can be seen to be wrong without training."""
    plan, baseline = ComparisonPlan(suite, arms), dict[str, ArmOnTask]()
    unused = {key for key in (*common, *_suite_keys(suite)) if key.startswith(("agent.", "buffer."))}
    accepted: set[str] = set()
    compiled = "compile" not in common and any("compile=true" in t.overrides.values() for t in suite.tasks)
    if compiled and not compiler.compiles_tensors():
        common = common | keyed(["compile=false"])
        plan.notes.append("The runs are not compiled, which is slower: no C++ compiler works here.")
    for arm in arms:
        keys, misfits = arming.declared(common | arm.overrides), {}
        # Until a setting is chosen, a declared key has its first value.
        own = common | arm.overrides | {key: lines[0] for key, lines in keys.items()}
        cells = plan.cells[arm] = {}
        for task in suite.tasks:
            if arm is arms[0] or task.name in baseline:
                try:
                    cells[task.name] = _cell(suite, task, arm, own, baseline.get(task.name))
                except Unsupported as error:
                    misfits[task.name] = str(error)
        if not cells:
            raise HarnessError(
                f"The arm {arm.name} fits no task of {suite.name}. {next(iter(misfits.values()))}"
            )
        plan.notes += [f"{arm.name} is not run on {name}. {why}" for name, why in misfits.items()]
        baseline, first = plan.cells[arms[0]], next(iter(cells.values()))
        takes = accepted_keys(list(first.overrides.values()))
        accepted |= takes
        plan.notes += [
            note for note in shadowing_notices([*first.overrides.values()]) if note not in plan.notes
        ]
        keys = {key: lines for key, lines in keys.items() if key not in first.optional or _taken(key, takes)}
        tune_rate = RATE in takes and RATE not in own
        search = plan.searches[arm] = arming.search(keys, first.suggested(), tune_rate, budget)
        for lines in search.settings[1:]:
            first.configured(Candidate(1, lines))
        if tune_rate and len(search.factors) < min(budget, 3):
            plan.notes.append(
                f"The keys of {arm.name} leave too little of the budget to tune {RATE}. "
                f"Add --budget {len(search.settings) + 2}."
            )
    for key in sorted(key for key in unused if not _taken(key, accepted)):
        raise HarnessError(f"No arm takes the key '{key}'. {suggest(key, accepted)}")
    _check_seeds(plan)
    plan.notes += _unfairness(plan)
    return plan


def _taken(key: str, accepted: set[str]) -> bool:
    return any(f"{key}.".startswith(f"{known}.") for known in accepted)


def _suite_keys(suite: Suite) -> list[str]:
    """Those that might be mistyped."""
    return [] if suite.built_in else [key for task in suite.tasks for key in task.overrides]


def _cell(suite: Suite, task: SuiteTask, arm: Arm, own: Overrides, baseline: ArmOnTask | None) -> ArmOnTask:
    overrides = keyed(_DEFAULTS) | task.overrides | own
    if baseline:  # an agent's presets must not give it another budget
        overrides |= {key: line for key, line in baseline.overrides.items() if key in ("steps", "eval.every")}
    given = {key for key in overrides if key.startswith(("agent.", "buffer."))}
    optional = frozenset(".".join(key.split(".")[:2]) for key in given - arm.overrides.keys())
    config = configure(list(overrides.values()), sweep_keys=optional).config
    period = max(config.last_step // _EVALUATIONS, 1)
    more = keyed([f"steps={config.steps}", f"eval.every={period}", f"log.every={period}"])
    for part in class_name(config.buffer).split("+"):
        more |= suite.buffers.get(part, {})
    overrides = more | overrides
    optional |= {key for key in more if key.startswith("buffer.")}
    cell = ArmOnTask(
        arm, task, overrides, optional, configure(list(overrides.values()), sweep_keys=optional).config
    )
    _check_task(cell, baseline)
    # Editing one arm's plugin must not discard the runs of the others.
    cell.other_arms = frozenset(() if config.callbacks else AGENTS.modules() | BUFFERS.modules())
    with tempfile.TemporaryDirectory() as scratch:
        # Building the parts refuses those that do not fit together.
        [run] = make_runs(replace(cell.config, seeds=1, run_dir=scratch), *load_inputs(cell.config))
    cell.inputs = fingerprint.inputs(cell.config, run.facts, cell.other_arms)
    return cell


def _check_task(cell: ArmOnTask, baseline: ArmOnTask | None) -> None:
    config, name = cell.config, cell.task.name
    if config.env.id is None:
        raise HarnessError(f"The task {name} has no env to evaluate on. Add env=NAME, or use report.")
    if not 0 < config.eval.every < config.last_step:
        raise HarnessError(
            f"compare measures a curve, so eval.every must be above 0 and below steps on {name}."
        )
    if config.stop.at is not None or config.stop.patience is not None:
        raise HarnessError(f"compare measures whole curves, so the task {name} cannot set stop.")
    if baseline:
        ours, theirs = (flatten(params.plain(each)) for each in (config, baseline.config))
        for key in sorted(ours.keys() | theirs.keys()):
            if key.startswith(_TASK_KEYS) and ours.get(key) != theirs.get(key):
                raise HarnessError(
                    f"On {name}, the presets of {cell.arm.name} give {key}={ours.get(key)}, and those of the "
                    f"baseline {theirs.get(key)}. Set {key} for all arms."
                )


def _check_seeds(plan: ComparisonPlan) -> None:
    configs = [cell.config for cell in plan.cells[plan.arms[0]].values()]
    if len({(config.seed, config.seeds) for config in configs}) > 1:
        raise HarnessError("Every task must have the same seed and seeds. Set them under `common:`.")
    if plan.seeds < 2:
        raise HarnessError("compare needs seeds=2 or more, the runs in each block. The default is 8.")
    if configs[0].seed < plan.seeds:
        raise HarnessError(
            f"Seeds 0 to {plan.seeds - 1} are for tuning, and a verdict needs fresh ones. "
            f"Give seed={plan.seeds} or more."
        )


def _unfairness(plan: ComparisonPlan) -> Iterator[str]:
    tried = {arm.name: search.size for arm, search in plan.searches.items()}
    if len(set(tried.values())) > 1:
        counts = ", ".join(f"{name} {count}" for name, count in tried.items())
        yield f"The arms try unequal numbers of settings ({counts}), as {RATE} is not tuned for all."
    for arm in plan.arms[1:]:
        base, keys = plan.arms[0], set()
        typed = (*arm.overrides, *base.overrides)
        for task, cell in plan.cells[arm].items():
            ours, theirs = (flatten(params.plain(each.config)) for each in (cell, plan.cells[base][task]))
            keys |= {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]}
        if keys := {key for key in keys if key == "buffer.capacity" or _is_confounder(key, typed)}:
            yield f"{arm.name} differs from {base.name} in {', '.join(sorted(keys))}."


def _is_confounder(key: str, typed: Collection[str]) -> bool:
    """Whether it is a setting of the learner that came with a preset, and that the user may not expect."""
    asked = key in typed or key in ("agent.name", "agent.class", RATE)
    return key.startswith(("agent.", "train.")) and not asked
