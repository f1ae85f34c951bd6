"""The whole broker on a fake clock and a faulty disk. `python -m tests.simulation` runs seeds."""
