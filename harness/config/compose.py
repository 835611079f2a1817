"""From what the user typed to a checked job. `configure` has the steps in order."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from harness import params, plugins, registry
from harness.config import conflicts, resolve
from harness.config.overrides import parse_all, written
from harness.config.plan import Composer, Plan
from harness.config.schema import Config, Env, class_name, flatten, own_keys
from harness.errors import HarnessError
from harness.registry import REGISTRIES

Folder = str | PathLike[str] | None
_FOLDER = "--config-dir="


@dataclass
class Job:
    """A checked config, with what the run says and records of how it came about."""

    config: Config
    overrides: list[str]  # those that reproduce it
    notices: list[str] = field(default_factory=list)  # warnings, for the run's first lines
    in_sweep: bool = False
    remarks: list[str] = field(default_factory=list)  # plain facts, for the same place
    tuned: dict[str, object] = field(default_factory=dict)  # the tuned values in force, by dotted key
    callbacks: list[object] = field(default_factory=list)  # given to `harness.train`, beside the config's
    given: frozenset[str] = frozenset()  # the dotted keys that the user set, typed or in a file
    other_arms: frozenset[str] = frozenset()  # plugin modules that `compare` loads for its other arms


def configure(arguments: Sequence[str], config_dir: Folder = None, sweep_keys: Collection[str] = ()) -> Job:
    """A typed key in ``sweep_keys`` is dropped if this job's agent or buffer lacks it, and not refused."""
    composer, plan = _plan(arguments, config_dir)
    raw = composer.compose(plan)
    raw["plugins"] = plugins.load(params.as_list(raw.get("plugins")), replace=True)
    for kind in REGISTRIES:
        raw[kind] = _named(kind, raw.get(kind), plan)
    dropped = _drop_others_keys(raw, plan, sweep_keys)
    config = resolve.checked(raw)
    overruled = conflicts.check(config, plan)
    _apply_dataset(config, plan)
    if config.last_step == 0:
        raise HarnessError("There is nothing to do. Set steps above 0, or offline_updates with a dataset.")

    notices = [*registry.failures(config.plugins), *plan.notices, *dropped.values(), *overruled]
    notices += [
        *_start_learning_in_time(config, plan),
        *_go_on_exploring(config, plan),
        *_about_dataset(config, plan),
    ]
    final = flatten(params.plain(config))
    tuned = {key: final[key] for key in plan.tuned() if key in final}
    reproducing = [
        str(override.input_line).lstrip("+")
        for key, override in plan.typed.items()
        if resolve.head(key) not in (*dropped, "run_dir") and not key.startswith("hydra")
    ]
    reproducing += [f"{_FOLDER}{composer.folder}"] if composer.folder else []
    remark = f"Tuned values ({plan.choices.get('tuned')}; tuned=none leaves them out): {written(tuned)}"
    given = frozenset(key for key in final if plan.given(key))
    return Job(config, reproducing, notices, remarks=[remark] if tuned else [], tuned=tuned, given=given)


def accepted_keys(arguments: Sequence[str], config_dir: Folder = None) -> set[str]:
    """The ``agent.*`` and ``buffer.*`` keys that the classes chosen by these overrides take."""
    return resolve.planned_keys(_plan(arguments, config_dir)[1])


def shadowing_notices(arguments: Sequence[str]) -> list[str]:
    """One for each choice where the user's plugin or preset takes the place of a built-in."""
    return _plan(arguments, None)[1].notices


def _plan(arguments: Sequence[str], config_dir: Folder) -> tuple[Composer, Plan]:
    """A job's recorded overrides name its config folder among them."""
    named = [word.removeprefix(_FOLDER) for word in arguments if word.startswith(_FOLDER)]
    composer = Composer(named[-1] if named and config_dir is None else config_dir)
    return composer, composer.plan(parse_all([word for word in arguments if not word.startswith(_FOLDER)]))


def _named(kind: str, section: object, plan: Plan) -> dict[str, Any]:
    """The agent's or the buffer's section with its name, and with its class only if that differs."""
    chosen = plan.choices.get(kind)
    if not isinstance(section, dict) or not (section.get("name") or chosen):
        raise HarnessError(f"The config names no {kind}. Choose one with {kind}=NAME.")
    named = {"name": chosen, **section}
    if named.get("class") == named["name"]:
        del named["class"]
    source = plan.source(f"{kind}.class") or plan.source(f"{kind}.name")
    if kind in plan.typed and source.startswith("experiment/") and chosen != named["name"]:
        raise HarnessError(
            f"{kind}={chosen} would have no effect, as {source}.yaml sets its name and class. "
            f"Replace those two lines there by the choice, as in '{kind}.name: {named['name']}'."
        )
    return named


def _drop_others_keys(raw: dict[str, Any], plan: Plan, sweep_keys: Collection[str]) -> dict[str, str]:
    """Take out the keys that are for other agents and buffers. Returns a notice for each."""
    accepted = {key for kind in REGISTRIES for key in resolve.class_keys(kind, class_name(raw[kind]))}
    owners = f"agent={raw['agent']['name']} buffer={raw['buffer']['name']}"
    resolve.check_keys(plan, {*accepted, *sweep_keys}, owners)
    notices = {}
    for key in sorted({f"{kind}.{key}" for kind in REGISTRIES for key in own_keys(raw[kind])} - accepted):
        kind, _, own = key.partition(".")
        notices[key] = f"Dropped {key}={raw[kind].pop(own)}, which {kind}={raw[kind]['name']} does not take."
    return notices


def _apply_dataset(config: Config, plan: Plan) -> None:
    """A run on a dataset is offline unless the user asks for steps, and is evaluated on the data's env."""
    data = config.dataset
    if not data.path:
        config.offline_updates = 0
        return
    # A file's steps were meant for this dataset only if a file names the dataset too.
    asked = "steps" in plan.typed or (plan.given("steps") and plan.source("dataset.path"))
    if config.offline_updates and not asked:
        if config.steps and (plan.given("steps") or plan.given("dataset.share")):
            cause = (
                f"{plan.source('steps')}.yaml sets steps" if plan.given("steps") else "dataset.share is set"
            )
            raise HarnessError(
                f"A run on a dataset takes no env steps unless you ask, but {cause}. Add steps=0 to stay "
                f"offline, or steps={config.steps} to go on in the env."
            )
        config.steps = 0
    chooser = plan.chooser("env")
    has_env = plan.given("env.id") or (chooser.mine and not chooser.source.startswith("agent/"))
    if data.picks_env and not has_env:
        from harness.datasets import recorded_env

        recorded = recorded_env(data.path, data.download) or {}
        mine = {key: value for key, value in vars(config.env).items() if plan.given(f"env.{key}")}
        kwargs = {key: value for key, value in config.env.kwargs.items() if plan.given(f"env.kwargs.{key}")}
        mine["kwargs"] = {**(recorded.get("kwargs") or {}), **kwargs}
        config.env = params.convert({**recorded, "num": 1, "workers": 0, **mine}, Env, "env")


def _go_on_exploring(config: Config, plan: Plan) -> Iterator[str]:
    """An agent that comes to the env already trained does not start again from random actions."""
    epsilon = config.agent.get("epsilon")
    if not (config.init or config.offline_updates) or not config.steps or not isinstance(epsilon, dict):
        return
    if epsilon.get("start") == 1 and epsilon.get("end", 1) != 1 and not plan.given("agent.epsilon.start"):
        epsilon["start"] = epsilon["end"]
        yield f"The agent starts out trained, so agent.epsilon.start is {epsilon['end']}, as at the end."


def _start_learning_in_time(config: Config, plan: Plan) -> Iterator[str]:
    """A run that ends before its first update would report the score of a policy that it has not trained."""
    train, key = config.train, "train.learning_starts"
    if not config.steps or config.steps - train.learning_starts >= train.every:
        return
    if not plan.given(key) and config.steps >= 2 * train.every:
        usual, train.learning_starts = train.learning_starts, config.steps // 2
        yield f"steps={config.steps} is too few for {key}={usual}, so that is {train.learning_starts}."
        return
    fact = f"steps={config.steps} ends before {key}={train.learning_starts} and train.every have passed."
    if plan.given(key) and key not in plan.typed and plan.source(key) != plan.source("steps"):
        raise HarnessError(f"No update would be made: {fact} Raise steps, or lower {key}.")
    yield f"No {'online ' * bool(config.offline_updates)}update will be made: {fact}"


def _about_dataset(config: Config, plan: Plan) -> Iterator[str]:
    if not config.dataset.path and plan.source("offline_updates").startswith("agent/"):
        yield f"agent={config.agent['name']} is meant to draw on a dataset, and there is no dataset.path."
    if config.env.id is None:
        yield "The dataset names no env, so there is no evaluation. env=NAME or env.id=ID adds one."
