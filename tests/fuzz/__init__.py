"""Fuzz targets. `python -m tests.fuzz TARGET CORPUS -max_total_time=600` runs one on atheris."""
