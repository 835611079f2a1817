"""What an agent draws from its buffer for one update."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Transitions:
    """``train.batch_size`` rows."""

    needs: ClassVar[frozenset[str]] = frozenset()


@dataclass(frozen=True)
class Windows:
    """Runs of ``buffer.length`` steps, whose first ``burn_in`` are not trained on."""

    needs: ClassVar[frozenset[str]] = frozenset({"sequences"})
    burn_in: int = 0


@dataclass(frozen=True)
class Episodes:
    """``count`` whole episodes, of which ``train.batch_size`` steps are trained on."""

    needs: ClassVar[frozenset[str]] = frozenset({"episodes"})
    count: int = 1


Draws = Transitions | Windows | Episodes
