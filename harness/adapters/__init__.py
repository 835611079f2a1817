"""The replay strategies inside other libraries."""
