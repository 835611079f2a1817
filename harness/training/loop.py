"""The training loop, for one seed or several in lockstep.

It names no algorithm and no buffer: a new replay idea starts from ``buffers/part.py``, and a new agent from
``agents/base.py``.

Arrays of observations, actions and rewards have ``env.num`` rows for each seed, one seed after another.
Work for a single seed goes through `VectorAgent.each`, so that a seed that fails ends alone. It runs
that work in the seed's scope: a context manager, such as the `Run`, that swaps in its random generators.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from harness import arrays
from harness.agents.base import Agent, unwrapped
from harness.buffers import Clock
from harness.buffers.spec import BEHAVIOUR
from harness.compile.agents import move
from harness.compile.calls import Actor, Learner
from harness.compile.crosscheck import CheckedLearner
from harness.compile.executor import Backend
from harness.compile.vector import VectorAgent
from harness.envs.factory import VectorEnvFactory
from harness.envs.vector import Step
from harness.errors import FAULTS
from harness.training.replay import VectorBuffer
from harness.training.run import Run
from harness.training.stopwatch import Stopwatch
from harness.training.streams import stream


class Trainer:
    """Trains the runs that have joined it. They take each step together, and one that ends leaves."""

    def __init__(self, runs: list[Run], backend: Backend) -> None:
        self.runs, self.backend, self.cfg = runs, backend, (cfg := runs[0].cfg)
        self.clock, self.stopwatch = Clock(), Stopwatch()
        self.last_step, self._next_callback = cfg.last_step, 0
        self.envs = None
        if cfg.env.id:  # first, since a process that has touched a GPU cannot fork workers
            seeds = [stream(run.cfg, "envs") for run in runs]
            factory = VectorEnvFactory(cfg.env, cfg.log.info)
            self.envs = factory.training(seeds, lambda index, error: self.agents.fail(index, error))
        for index, run in enumerate(runs):
            run.trainer, run.index = self, index
            move(run.agent, backend.device)
        agents, scopes = [run.agent for run in runs], [run.scope_of("agent") for run in runs]
        self.agents = VectorAgent(agents, backend.compile, scopes, on_failure=self._fail)
        self.agents.live = []  # until they join
        # Whether a part stores each action's probability, and the agent does not supply it as its own field.
        log_probs = BEHAVIOUR in runs[0].buffer.spec.fields.keys() - agents[0].spec.fields.keys()
        self.actor = Actor(self.agents, cfg.env.num, [run.rngs["act"] for run in runs], backend, log_probs)
        self.learner = Learner(self.agents, rngs := [run.rngs["update"] for run in runs], backend)
        if cfg.device == "auto" and backend.device != "cpu":  # nobody chose the GPU, so the CPU checks it
            self.learner = CheckedLearner(self.agents, rngs, backend, lambda index: runs[index].new_agent())
        self.buffers = VectorBuffer(runs, self.agents, self.clock, backend)
        self._annotates = type(unwrapped(agents[0])).annotate is not Agent.annotate
        # Weights that were trained before act from the first step.
        self._random_until = 0 if cfg.offline_updates or cfg.init else cfg.train.learning_starts

    def train(self, until: int, interrupted: Callable[[], bool] = lambda: False) -> None:
        """Go on to step ``until``: first the offline updates, and then env steps with their updates."""
        cfg, clock, envs, agents, buffers = self.cfg, self.clock, self.envs, self.agents, self.buffers
        with self._ending_all_on_failure():
            self._call_callbacks()
            step = self.step
            while step < until and agents.live and not interrupted():
                if envs and step >= cfg.offline_updates:
                    memory = self.actor.memory
                    steps = envs.step(self._act(envs.obs, envs.mask))
                    clock.steps += cfg.env.num
                    buffers.add(steps, self._observe(steps, memory))  # held until `sample` or `flush`
                due = self._updates_due()
                for index in range(due):
                    clock.burst_index, clock.burst_size = index, due  # for parts such as `ere`
                    batches = buffers.sample(progress := self.progress)
                    errors = self.learner.update(batches, clock.updates, progress)
                    buffers.update_priorities(errors)
                    clock.updates += 1
                    clock.burst_index, clock.burst_size = 0, 1  # as a resume finds them
                before, step = step, self.step
                agents.advance(before, step)  # periodic work, such as a copy to the target network
                if step >= self._next_callback:
                    self._call_callbacks()
            buffers.flush()

    @property
    def step(self) -> int:
        """What periods count: offline updates, and then env steps."""
        return self.cfg.offline_updates + self.clock.steps if self.clock.steps else self.clock.updates

    @property
    def progress(self) -> float:
        """The share of the env steps that is done."""
        return min(self.clock.steps / self.cfg.steps, 1.0) if self.clock.steps else 0.0

    def rows(self, index: int) -> slice:
        """Those of one seed's envs."""
        return slice(index * self.cfg.env.num, (index + 1) * self.cfg.env.num)

    def _act(self, obs: Any, mask: np.ndarray | None) -> np.ndarray:
        """The agents' exploring actions, or uniform ones during the warm-up."""
        action = self.actor(obs, mask, self.clock.steps / self.cfg.steps)
        if self.clock.steps >= self._random_until:
            return action
        for index in self.agents.live:
            rows, uniform = self.rows(index), self.runs[index].random_actions
            legal = None if mask is None else mask[rows]
            action[rows] = uniform(action[rows], legal)
            if (log_prob := self.actor.log_prob) is not None:
                log_prob[rows] = uniform.log_prob(log_prob[rows], legal)
        return action

    def _observe(self, steps: Step, memory: np.ndarray | None) -> dict[str, Any]:
        """Note the episodes that ended. Returns what is stored beside the transitions."""
        for row, episode in steps.episodes:
            self.runs[row // self.cfg.env.num].episodes.append(episode)
            self.actor.forget(row)
        extras: dict[str, Any] = self._annotations(steps.action) if self._annotates else {}
        if memory is not None:
            extras["memory"] = memory
        if self.actor.log_prob is not None:
            extras[BEHAVIOUR] = self.actor.log_prob
        if steps.mask is not None:
            extras |= {"action_mask": steps.mask, "next_action_mask": steps.next_mask}
        return extras

    def _annotations(self, action: np.ndarray) -> dict[str, np.ndarray]:
        """The values of the agents' own fields."""

        def annotate(index: int) -> dict[str, np.ndarray]:
            run, fields = self.runs[index], self.runs[index].agent.spec.fields
            values = dict(sorted(run.agent.annotate(action[self.rows(index)], run.rngs["loop"]).items()))
            for name in values.keys() & fields.keys():  # the buffer refuses any other name
                shape = (self.cfg.env.num, *fields[name].shape)
                values[name] = arrays.cast(values[name], shape, fields[name].dtype, f"annotate's '{name}'")
            return values

        found = self.agents.each(annotate, self.agents.scopes)
        filler = next(iter(found.values()))  # for the seeds that have left
        seeds = [found.get(index, filler) for index in range(len(self.runs))]
        return {name: np.concatenate([values[name] for values in seeds]) for name in filler}

    def _updates_due(self) -> int:
        """How many updates follow this step. Offline, a step is one update."""
        steps, train = self.clock.steps, self.cfg.train
        if not steps:
            return 1
        since = max(steps - self.cfg.env.num, train.learning_starts)
        return (steps // train.every - since // train.every) * train.updates

    def _call_callbacks(self) -> None:
        """Evaluate, log and save, as far as each is due, and finish the runs that are at their end."""
        self.buffers.flush()
        self.for_each_run(self._call_callbacks_of)
        due = (step for index in self.agents.live for step in self.runs[index].callbacks.next_due())
        self._next_callback = min([self.last_step, *due])

    def _call_callbacks_of(self, run: Run) -> None:
        if self.step < self.last_step and not run.stopped:
            run.callbacks.call_those_due()
        if self.step >= self.last_step or run.stopped:
            run.callbacks.finish()
            self.end(run, "finished")

    # Runs come and go.

    def join(self, run: Run, restore: Callable[[], None] | None = None) -> None:
        """Start a run, or have ``restore`` take it up at this step. With no other run, that sets the step."""
        self.buffers.flush()  # the steps that seeds left behind as they failed are not this one's
        self.agents.join(run.index)
        try:
            with run:
                self.learner.totals.restore(run.index, {})  # its sums of metrics start at 0
                if restore:
                    restore()
                elif self.envs:
                    self.envs.reset(run.index)
                if not run.error:  # as its env's failure would have set
                    run.callbacks.start()
        except FAULTS as error:
            self._fail(run.index, error)

    def for_each_run(self, function: Callable[[Run], None]) -> None:
        with self._ending_all_on_failure():
            self.agents.each(lambda index: function(self.runs[index]), self.runs)

    def end(self, run: Run, status: str) -> None:
        self.agents.leave(run.index)
        if self.envs:
            self.envs.retire(run.index)
        run.status = status
        run.callbacks.close()

    def _fail(self, index: int, error: BaseException) -> None:
        run = self.runs[index]
        with run:
            run.fail(error)
            self.end(run, "failed")

    @contextlib.contextmanager
    def _ending_all_on_failure(self) -> Iterator[None]:
        """For an error of the last seed, or of a call that served them all."""
        try:
            yield
        except FAULTS as error:
            for index in self.agents.live:
                self._fail(index, error)

    def close(self) -> None:
        if self.envs:
            self.envs.close()
