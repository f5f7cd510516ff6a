"""Timings of advlens beside its alternatives. Run one with `python -m benchmarks.NAME`."""
