"""The fuzz targets still run, and what they have found stays fixed."""

import pytest

from tests.fuzz import frames, records, tables
from tests.simulation.disk import FakeDisk


@pytest.mark.parametrize("target", [frames, records, tables], ids=lambda target: target.__name__)
def test_examples_pass_whole_and_cut_short(target):
    for example in target.examples():
        for size in range(len(example), 0, -(len(example) // 5)):
            target.run(example[:size])


def test_a_sealed_message_whose_lengths_overrun_its_record_is_damage():
    example = records.examples()[0]
    # The first message's properties are two zero bytes, after its exchange and routing key.
    malformed = example.replace(b"\2\0\0\0ek\0\0", b"\2\0\0\x23ek\0\0", 1)

    whole, rest = (
        records.readable(FakeDisk.holding(records.files_of(each))) for each in (example, malformed)
    )

    assert rest < whole
