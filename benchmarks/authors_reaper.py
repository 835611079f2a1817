"""The buffer of ``python -m benchmarks.replications reaper``, as a plugin."""

from harness.buffers import Selection, register
from harness.buffers.reaper import Reaper


@register("authors_reaper")
class AuthorsReaper(Reaper):
    """As in its authors' code, the weight of 1 goes to the buffer's least likely row, which is slow."""

    def select(self, n: int, progress: float) -> Selection:
        ids, priorities = self.draw(n)
        beta = self.beta + (self.beta_end - self.beta) * progress
        return Selection(ids, (self.priorities(self.ids()).min() / priorities) ** beta)
