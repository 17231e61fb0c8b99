"""Measures reelstore beside its peers, on the same data and the same two cores. `tools/bench` runs it."""

THREADS = 2
