"""Combined experience replay (Zhang and Sutton 2017)."""

from __future__ import annotations

import numpy as np

from harness.buffers import Draw, Part, Selection, register


@register("combined")
class Combined(Part):
    """Puts the newest transition in every batch."""

    def refine(self, draw: Draw, n: int, progress: float) -> Selection:
        return Selection(np.append(draw(n - 1).ids, self.store.newest()))
