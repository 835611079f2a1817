"""The ring of transitions under every strategy."""
