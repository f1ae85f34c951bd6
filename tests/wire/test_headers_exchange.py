from decimal import Decimal

import pytest

from tests.wire.helpers import only_headers, refused, routable, table_entry

MESSAGES = {
    "none": None,
    "a": {"a": 1},
    "b": {"b": 2},
    "ab": {"a": 1, "b": 2, "other": 3},
    "wrong": {"a": 2},
    "x": {"x-c": 3},
    "ax": {"a": 1, "x-c": 3},
}
VALUES = [1, 1.0, True, "1", Decimal(1), [1], {"a": 1}, 0, False, ""]


def bind(channel, arguments, exchange="amq.headers"):
    channel.declare("q")
    channel.bind("q", exchange, "ignored", arguments=arguments)


def matching(channel, exchange="amq.headers"):
    tables = {name: {"headers": table} if table else {} for name, table in MESSAGES.items()}
    return " ".join(name for name in MESSAGES if routable(channel, exchange, **tables[name]))


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"a": 1, "b": 2}, "ab"),
        ({"x-match": "all", "a": 1, "b": 2}, "ab"),
        ({"x-match": "any", "a": 1, "b": 2}, "a b ab ax"),
        ({}, " ".join(MESSAGES)),
        ({"x-match": "any"}, ""),
        ({"a": None}, "a ab wrong ax"),
        ({"x-match": "all", "a": 1, "x-c": 3}, "a ab ax"),
        ({"x-match": "any", "x-c": 3}, ""),
        ({"x-match": "all-with-x", "a": 1, "x-c": 3}, "ax"),
        ({"x-match": "any-with-x", "b": 2, "x-c": 3}, "b ab x ax"),
        ({"x-match": "all-with-x"}, " ".join(MESSAGES)),
        ({"X-c": 3}, ""),
    ],
    ids=str,
)
def test_modes(channel, arguments, names):
    bind(channel, arguments)
    assert matching(channel) == names


@pytest.mark.parametrize(("own", "names"), [({}, "a b ab ax"), ({"x-match": "all"}, "ab")])
def test_the_exchange_may_set_the_default_mode(channel, own, names):
    """RabbitMQ ignores the exchange's argument."""
    channel.declare_exchange("x", "headers", arguments={"x-match": "any"})
    bind(channel, {"a": 1, "b": 2, **own}, "x")
    assert matching(channel, "x") == names


@pytest.mark.parametrize("wanted", VALUES, ids=repr)
def test_values_of_different_kinds_never_match(channel, wanted):
    bind(channel, {"h": wanted})
    matched = [repr(v) for v in VALUES if routable(channel, "amq.headers", headers={"h": v})]
    assert matched == [repr(wanted)]


@pytest.mark.parametrize(
    ("wanted", "encoded"),
    [(7, b"b\7"), (7, b"u\0\7"), (7, b"I\0\0\0\7"), (1.0, b"f\x3f\x80\0\0"), ("a", b"x\0\0\0\1a")],
)
def test_how_a_value_is_encoded_does_not_matter(channel, wanted, encoded):
    bind(channel, {"h": wanted})
    assert routable(channel, "amq.headers", raw_properties=only_headers(table_entry(b"h", encoded)))


def test_of_two_equal_keys_the_first_counts(channel):
    bind(channel, {"h": 1})
    one, two = table_entry(b"h", b"b\1"), table_entry(b"h", b"b\2")
    assert routable(channel, "amq.headers", raw_properties=only_headers(one, two))
    assert not routable(channel, "amq.headers", raw_properties=only_headers(two, one))


@pytest.mark.parametrize(
    ("mode", "text"),
    [
        ("ALL", 'value <<"ALL">>; expected all, any, all-with-x, or any-with-x'),
        (True, "type bool"),
        (None, "type void"),
    ],
)
def test_a_bad_mode_is_refused_by_a_headers_bind_only(channel, mode, text):
    bind(channel, {"x-match": mode}, "amq.direct")
    channel.unbind("q", "amq.headers", arguments={"x-match": mode})
    with refused(channel, 406, f"Invalid x-match field {text}"):
        bind(channel, {"x-match": mode})


def test_a_double_still_matches_after_a_restart(harness, channel):
    channel.declare("q", durable=True)
    channel.bind("q", "amq.headers", arguments={"h": 0.1})
    harness.restart(kill=True)
    assert routable(harness.channel(), "amq.headers", headers={"h": 0.1})
