"""The training loop and what feeds it. Named so, since ``harness.train`` is a function."""
