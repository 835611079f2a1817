"""``weights_sha256`` of a short run of every agent on every buffer that fits it.

A change that should not alter results prints the same lines before and after. Bits depend on the CPU, so
this is no test: compare two outputs from one machine.

    python -m benchmarks.hashes > before.txt
"""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile

import harness
from harness.buffers import Unsupported
from harness.config import presets

SHORT = "experiment=smoke steps=400 buffer.capacity=250 agent.hidden=[16] eval.every=150 eval.max_steps=20"
# Paths that no pair takes at its defaults.
OTHERS = (
    "agent=per buffer.mode=rank env.num=3 train.n_step=3",
    "agent=per buffer.normalize=buffer buffer.initial=stored buffer.clip=1 env.frame_stack=2",
    "agent=r2d2 buffer.alpha=0.9 env=game2048",
    "agent=dqn buffer=sequential buffer.alpha=0.7 buffer.full_only=true buffer.length=4",
    "agent=ceer buffer.reverse_sweep=0.5 env=frozenlake",
    "agent=td3 agent.bootstrap=0.5",
    "agent=dqn compile=true",
)


def lines() -> list[str]:
    pairs = []
    for agent, buffer in itertools.product(presets.choices("agent"), presets.choices("buffer")):
        goals = ("env=bitflip", "env=pendulum env.id=PointMaze_UMaze-v3") if buffer == "hindsight" else ("",)
        pairs += [f"agent={agent} buffer={buffer} {env}".strip() for env in goals]
    return [*pairs, *OTHERS]


def main() -> None:
    for line in lines():
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(Unsupported):
            with contextlib.redirect_stdout(io.StringIO()):
                summary = harness.train([*SHORT.split(), *line.split(), f"run_dir={folder}/run"])
            print(summary["weights_sha256"][:16], f"{summary['final_return']:9.3f}", line, flush=True)


if __name__ == "__main__":
    main()
