"""Field tables and content properties."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp import commands

from leveret.protocol import properties, tables
from leveret.protocol.errors import FrameError
from leveret.protocol.message import Message

keys = st.binary(max_size=8).map(tables.to_text)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.binary(max_size=8),
    keys,
    st.integers(0, 2**64 - 1).map(tables.Timestamp),
    st.builds(
        lambda n, scale: Decimal(f"{n}e-{scale}"), st.integers(-999, 999), st.integers(0, 255)
    ),
)
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(keys, v), max_leaves=5)
any_tables = st.dictionaries(keys, values, max_size=4)
any_properties = st.fixed_dictionaries(
    {},
    optional={
        "content_type": keys,
        "headers": any_tables,
        "delivery_mode": st.integers(0, 3),
        "priority": st.integers(0, 255),
        "reply_to": keys,
        "timestamp": st.integers(0, 2**64 - 1),
        "cluster_id": keys,
    },
)


def inspected(raw, depth=100):
    message = Message(b"", b"", raw, b"")
    properties.inspect(message, depth)
    return message


@given(any_tables)
def test_a_table_decodes_to_what_was_encoded(table):
    assert repr(tables.decode_entries(tables.encode_entries(table))) == repr(table)


@given(any_properties)
def test_inspection_finds_persistence_and_priority(fields):
    raw = properties.encode(fields)

    message = inspected(raw)

    assert properties.decode(raw) == fields
    assert message.persistent == (fields.get("delivery_mode") == 2)
    assert message.priority == fields.get("priority", 0)


@settings(max_examples=30)
@given(any_properties)
def test_properties_that_are_cut_short_or_too_long_are_refused(fields):
    raw = properties.encode(fields)
    for wrong in [raw + b"\0", *[raw[:end] for end in range(len(raw))]]:
        with pytest.raises(FrameError):
            inspected(wrong)


def test_properties_are_laid_out_as_pamqp_lays_them_out():
    fields = {"content_type": "a/b", "headers": {"k": "v"}, "priority": 4, "app_id": "shop"}

    assert properties.encode(fields) == commands.Basic.Properties(**fields).marshal()


def test_setting_a_header_leaves_the_others_byte_for_byte():
    narrow = b"\x01ns\x00\x07"
    raw = b"\x30\x00" + tables.long_string(narrow) + b"\x02"

    changed = properties.with_headers(raw, {b"new": tables.encode_value(True)})

    assert changed == b"\x30\x00" + tables.long_string(narrow + b"\x03newt\x01") + b"\x02"
    assert properties.with_headers(changed, {b"new": None}) == raw


def test_of_two_equal_keys_the_first_counts():
    assert tables.decode_entries(b"\x01kb\x01\x01kb\x02") == {"k": 1}


def test_nesting_is_limited():
    nested = {"k": [{"k": []}]}

    inspected(properties.encode({"headers": nested}), depth=3)
    with pytest.raises(FrameError, match="max_table_depth"):
        inspected(properties.encode({"headers": nested}), depth=2)


def test_the_deepest_nesting_that_a_setting_allows_can_be_decoded():
    value = b"V"
    for _ in range(tables.DEPTH_CEILING):
        value = b"F" + tables.long_string(b"\x01k" + value)

    assert tables.encode_entries(tables.decode_entries(b"\x01k" + value)) == b"\x01k" + value
