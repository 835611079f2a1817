"""What `+` does: which parts may be joined, whose each key is, and the buffer that they make."""
