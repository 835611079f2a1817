"""Every config key but the agent's and the buffer's own, with its type, range and default.

The line below a key explains it, and ``python -m harness list SECTION`` prints that line.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from harness.errors import HarnessError
from harness.params import Count, Fraction, Natural, Positive, Range

Copies = Annotated[int, Range(1, 65_536)]
Episodes = Annotated[int, Range(1, 1_000_000)]


@dataclass
class Env:
    """The env, and how it is stepped."""

    id: str | None = None
    """A Gymnasium id, or module:Id to import that module first."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """The env's own arguments, as in env.kwargs.g=9."""
    wrappers: list[str | dict[str, Any]] = field(default_factory=list)
    """Each a Name from gymnasium.wrappers, a module:Class, or {_target_: module:Class, key: value}."""
    num: Copies = 1
    """Copies of the env that collect steps."""
    workers: Annotated[int, Range(0, 1024)] = 0
    """Processes that step the copies. 0 steps them in this one."""
    max_episode_steps: Count | None = None
    """A time limit, inside the wrappers. null keeps the env's own."""
    frame_stack: Annotated[int, Range(1, 4096)] = 1
    """Frames in each observation."""
    action_mask: bool | Literal["auto", "joined", "combinations"] = "auto"
    """Obey the mask of legal actions, when acting and in targets. auto: where there is one."""
    reward_clip: Positive | None = None
    """Clip stored rewards to plus or minus this. Reported returns stay raw."""
    engine: Literal["auto", "gymnasium", "native", "vector"] = "auto"
    """native is compiled, and auto takes it where it is the same env. vector is the env's own VectorEnv."""


@dataclass
class Train:
    """What is learned from, and how often."""

    batch_size: Count = 64
    """Transitions in each update, for every buffer."""
    gamma: Fraction = 0.99
    """The discount."""
    n_step: Annotated[int, Range(1, 1_000_000_000)] = 1
    """Steps of reward that are summed into one target."""
    learning_starts: Natural = 1_000
    """Env steps before the first update. An untrained agent takes them at random."""
    every: Count = 4
    """Env steps between two rounds of updates."""
    updates: Count = 1
    """Updates in each round."""


@dataclass
class Eval:
    """Evaluation of the greedy policy, on envs of its own."""

    every: Natural = 10_000
    """Steps between two evaluations. 0 evaluates only at the end."""
    episodes: Episodes = 10
    """Episodes in each evaluation."""
    final_episodes: Episodes | None = None
    """Episodes for final_return and best_return. null means eval.episodes."""
    max_steps: Count | None = None
    """Cut an evaluation episode after this many steps."""
    envs: Copies = 10
    """Copies of the env that play at once."""


@dataclass
class Checkpoint:
    """What a run resumes from."""

    every: Natural = 25_000
    """Steps between two checkpoints. 0 saves only at the end and on a signal."""
    keep: Count = 2
    """How many of the newest are kept."""


@dataclass
class Log:
    """The run's metrics."""

    every: Count = 1_000
    """Steps between two rows of metrics."""
    info: list[str] = field(default_factory=list)
    """Names in a step's info to log, as info/NAME."""


@dataclass
class Stop:
    """Early stopping."""

    at: float | None = None
    """End the run once an evaluation reaches this return."""
    patience: Count | None = None
    """End the run after this many evaluations without a better return."""


@dataclass
class DatasetKeys:
    """Logged transitions to learn from."""

    path: list[str] = field(default_factory=list)
    """A file, folder or Minari id, or a list of them."""
    fields: list[str] | dict[Any, Any] | None = None
    """Which column or array is which, as in {obs:s,action:u}, or a list for numbered arrays."""
    limit: Count | None = None
    """Keep the first N transitions of the whole."""
    fraction: Fraction | None = None
    """Keep this share from the start of each file."""
    download: bool = False
    """Fetch a Minari id that is not on this machine."""
    picks_env: bool = True
    """Use the env that the data record, unless you choose one. false keeps the preset's."""
    share: Fraction = 0.5
    """The dataset's share of each batch, once the run steps its env."""
    apply_wrappers: Literal["auto", "all", "rewards", "none"] = "auto"
    """What of the rows goes through env.wrappers. auto: the rewards, and it refuses any other mismatch."""
    priority: Literal["return"] | None = None
    """return gives each step its episode's return, scaled to [0, 1], as its priority."""
    priority_base: Positive = 0.1
    """Added to each such priority."""
    buffer: dict[str, Any] | None = None
    """The dataset's replay strategy, if not that of buffer. It has keys such as dataset.buffer.alpha."""
    actions: str | list[Any] | dict[Any, Any] | None = None
    """Where no env says: discrete, continuous, bounds such as [-2,2], or choices such as [0,4,8]."""
    categories: list[str] | None = None
    """A table's columns whose numbers are names, not quantities. [] says that there are none."""
    decimal: Literal["dot", "comma"] | None = None
    """A table's decimal mark, where numbers such as 1.500 leave it open."""
    dates: Literal["day_first", "month_first"] | None = None
    """How to read a table's dates, where those such as 01/02/2025 leave it open."""
    gaps: Literal["cut", "join"] | None = None
    """Where a table's dates skip: cut the episode, since steps are missing, or join, since none was taken."""
    time_limit: Natural | None = None
    """For data with no next observations and no timeouts: the steps that an episode may last. 0 for any."""
    literal: bool = False
    """Take the data at face value: look for no repeats, gaps in dates, time limits or doubtful columns."""
    holdout: Fraction = 0.1
    """With no env, the share of episodes that are not trained on."""


@dataclass
class Config:
    """A run. Its periods count env steps, or updates while it is offline."""

    agent: dict[str, Any] = field(default_factory=dict)
    """The learning algorithm, chosen by name. `list NAME` shows its keys."""
    buffer: dict[str, Any] = field(default_factory=dict)
    """The replay strategy, chosen by name. Parts join with +, as in prioritized+ere."""
    env: Env = field(default_factory=Env)
    seed: Natural = 0
    """Every random stream derives from it."""
    seeds: Count = 1
    """Train seeds seed to seed + seeds - 1 together, each into run_dir/seed-N/."""
    init: str | None = None
    """A run folder or policy file whose weights this run starts from."""
    steps: Natural = 100_000
    """Env steps over all copies, and the length of every schedule. With a dataset, 0 unless you set it."""
    offline_updates: Natural = 20_000
    """Updates on the dataset alone, before any env step."""
    train: Train = field(default_factory=Train)
    eval: Eval = field(default_factory=Eval)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    log: Log = field(default_factory=Log)
    stop: Stop = field(default_factory=Stop)
    callbacks: list[str | dict[str, Any]] = field(default_factory=list)
    """Each a module:Class, or {_target_: module:Class, key: value}."""
    dataset: DatasetKeys = field(default_factory=DatasetKeys)
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes CUDA only for a network of over a million weights."""
    threads: Annotated[int, Range(1, 1024)] = 1
    """Torch's threads. One suits small networks and parallel jobs."""
    compile: bool | Literal["auto", "bf16"] = "auto"
    """auto compiles jobs of at least 2,000 updates over all seeds. bf16 also rounds wide products."""
    run_dir: str | None = None
    """The run's folder. null makes a new one under runs/."""
    plugins: list[str] = field(default_factory=list)
    """Python files or modules to import first."""
    trust: bool = False
    """Run the code, and load the pickles, of a run folder that someone else made."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]*))?", self.device):
            raise HarnessError(f"device must be auto, cpu, cuda, cuda:N or mps, not {self.device!r}.")

    @property
    def last_step(self) -> int:
        """A run's length, in which each offline update counts as a step."""
        return self.offline_updates + self.steps


def class_name(section: Mapping[str, Any]) -> str:
    """The registered class behind an agent or buffer section. ``per`` is a config of the class ``dqn``."""
    return str(section.get("class", section["name"]))


def own_keys(section: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of an agent or buffer section that go to its constructor."""
    return {key: value for key, value in section.items() if key not in ("name", "class")}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
