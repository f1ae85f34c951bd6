"""The fuzz targets still run, and what they have found stays fixed."""

import pytest

from tests.fuzz import frames, records, tables


@pytest.mark.parametrize("target", [frames, records, tables], ids=lambda target: target.__name__)
def test_examples_pass_whole_and_cut_short(target):
    for example in target.examples():
        for size in range(len(example), 0, -(len(example) // 5)):
            target.run(example[:size])
