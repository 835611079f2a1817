"""What a user would be surprised to find out after the run, said before it."""

from collections.abc import Iterator, Mapping

from harness.config.overrides import literal
from harness.config.plan import Plan
from harness.config.schema import Config

_MAKE_THE_METHOD = ("agent.", "buffer.name", "train.n_step", "train.updates")
_SHAPE_THE_ENV = ("kwargs", "wrappers", "max_episode_steps", "frame_stack", "action_mask", "reward_clip")


def written(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={literal(value, key)}" for key, value in values.items())


def about_tuning(config: Config, plan: Plan, tuned: Mapping[str, object]) -> str:
    if tuned:
        return f"Tuned values ({plan.choices['tuned']}; tuned=none leaves them out): {written(tuned)}"
    others = "" if plan.choices.get("tuned") or config.env.id is None else ", ".join(plan.tuned_elsewhere)
    return "No tuned values apply." + (f" This env has some under: {others}." if others else "")


def cautions(config: Config, plan: Plan) -> Iterator[str]:
    train, data = config.train, config.dataset
    if config.steps and config.steps - train.learning_starts < train.every:
        yield (
            f"No {'online ' * bool(config.offline_updates)}update will be made: steps={config.steps} ends "
            f"before train.learning_starts={train.learning_starts} and train.every={train.every} have passed."
            + ("" if config.offline_updates or config.init else " Scores will be an untrained policy's.")
        )
    if config.steps and config.offline_updates and not plan.given("offline_updates"):
        yield (
            f"{config.offline_updates:,} updates on the dataset come before the first env step. "
            "offline_updates=N sets how many, and 0 starts online."
        )
    if not data.path:
        meant = [key for key in plan.under("dataset") if plan.given(key) or key == "dataset.priority"]
        if idle := [key for key in meant if plan.value(key) not in (None, [])]:
            yield f"There is no dataset.path, so {', '.join(idle)} will have no effect."
        elif plan.settings["offline_updates"].source.startswith("agent/"):
            yield f"agent={config.agent['name']} is meant to draw on a dataset, and there is no dataset.path."
    elif not config.steps:
        for key in (key for key in ("steps", "dataset.share") if plan.given(key) and plan.value(key)):
            yield f"{key} has no effect: a run on a dataset stays offline unless steps=N is an override."
    if config.env.id is None:
        yield "The dataset names no env, so there is no evaluation. env=NAME or env.id=ID adds one."
    method = [key for key in plan.overruled if key.startswith(_MAKE_THE_METHOD)]
    if method:
        used, own = (
            {key.removesuffix(".name"): get(key) for key in method}
            for get in (plan.value, plan.overruled.get)
        )
        yield f"The experiment sets {written(used)}, where agent={config.agent['name']} has {written(own)}."
    yield from _borrowed(config, plan)


def _borrowed(config: Config, plan: Plan) -> Iterator[str]:
    """Settings that a preset made for its own env, where the user has put another in its place."""
    by_id = plan.settings["env.id"].mine and not plan.settings["env.id"].source.startswith("env/")
    kept = {
        key: each
        for name in _SHAPE_THE_ENV
        for key, each in plan.under(f"env.{name}").items()
        if "/" in each.source and not each.mine and not each.source.startswith("tuned/")
    }
    if not plan.env_from:  # env=NAME was typed, so its own settings were asked for
        kept = {key: each for key, each in kept.items() if not each.source.startswith("env/")}
    if kept and (by_id or not plan.env_from):
        sources = " and ".join(sorted({each.source.replace("/", "=", 1) for each in kept.values()}))
        yield f"{config.env.id} keeps, from {sources}: {written({k: v.value for k, v in kept.items()})}"
