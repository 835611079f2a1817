"""Indexes over a store's rows, for strategies to draw from."""
