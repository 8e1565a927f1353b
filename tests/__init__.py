"""The tests. They are a package so that a benchmark can share one of their helpers."""
