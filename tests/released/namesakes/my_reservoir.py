"""A file's buffer with the name of a later built-in. The example package has it too, so this stands apart."""

from harness.buffers import RingBuffer, Selection, register


@register("reservoir")
class Reservoir(RingBuffer):
    """Replays the newer half."""

    def select(self, n, progress):
        return Selection(self.rng.integers(self.store.start + len(self) // 2, self.store.end, n))

    def metrics(self):
        return {"mine": 1.0}
