"""Agents written for 0.1.0, whose names, attributes and parameters later releases also use."""

from harness.agents import Agent, Network, Update, adam_state, adam_step, gradient, mlp, register


@register("sac")
class SAC(Agent):
    """Q-learning for Discrete actions, so nothing meant for the built-in of this name fits it."""

    like = draw = draws = "mine"

    def __init__(self, spec, *, normalize: float = 2.0, reset_every: int = 3, init: str = "small"):
        super().__init__(spec)
        self.normalize, self.reset_every, self.init = normalize, reset_every, init
        self.signals, self.values, self.statistics = ["mine"], 0.5, None
        self.q = Network(mlp(spec.observation_space.shape[0], [4], int(spec.action_space.n)))
        self.state = {**adam_state("q", self.q.initial, 1e-2), "obs_mean": self.q.initial[:1] * 0 + 0.25}

    def reset(self, reason, other):
        raise AssertionError("A helper of the plugin's own was taken for a hook.")

    def scores(self, weights, state, obs):
        assert (self.signals, self.init, self.draw, self.draws) == (["mine"], "small", "mine", "mine")
        return self.q(weights, (obs.float() - state["obs_mean"]) / self.normalize) * self.reset_every

    def act(self, state, obs, context):
        scores = self.scores(state["q"], state, obs)
        return (scores + context.uniform(*scores.shape) if context.explore else scores).argmax(1)

    def update(self, state, batch, context):
        y = batch.reward + self.values * batch.discount * self.scores(state["q"], state, batch.next_obs).amax(
            1
        )

        def objective(weights):
            errors = self.scores(weights, state, batch.obs).gather(1, batch.action[:, None])[:, 0] - y
            return (batch.weight * errors**2).mean(), errors

        grad, loss, errors = gradient(objective, state["q"])
        return Update(adam_step(state, "q", grad), {"mine": loss}, errors)


@register("rainbow")
class Rainbow(SAC):
    """Named as a later preset is."""


@register("bc")
class BC(SAC):
    """Named as a later offline agent is."""
