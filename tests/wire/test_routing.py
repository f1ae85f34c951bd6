import pytest

from tests.wire.helpers import bound, contents, refused, routable

KEYS = ["", ".", "a", "b", "a.", "a.b", "a..b", "a.b.c", "A.b", "a.*"]
LONG_KEY = ".".join("a" * 127)


def caught(channel, exchange, pattern):
    bound(channel, "q", exchange, pattern)
    return [key for key in KEYS if routable(channel, exchange, key)]


def with_alternate(channel, name, alternate):
    channel.declare_exchange(name, arguments={"alternate-exchange": alternate})


@pytest.mark.parametrize("key", ["", "a", "a.*"])
def test_direct_compares_whole_keys(channel, key):
    assert caught(channel, "amq.direct", key) == [key]


def test_fanout_ignores_keys(channel):
    assert caught(channel, "amq.fanout", "a") == KEYS


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("", [""]),
        ("#", KEYS),
        ("#.#.#", KEYS),
        ("*", ["a", "b"]),
        ("#.*", KEYS[1:]),
        ("a.b", ["a.b"]),
        ("a.*", ["a.", "a.b", "a.*"]),
        ("*.*", [".", "a.", "a.b", "A.b", "a.*"]),
        ("a.*.b", ["a..b"]),
        ("a.#", ["a", "a.", "a.b", "a..b", "a.b.c", "a.*"]),
        ("#.b", ["b", "a.b", "a..b", "A.b"]),
        ("*.b.#", ["a.b", "a.b.c", "A.b"]),
        ("a#", []),
    ],
)
def test_topic_patterns(channel, pattern, keys):
    assert caught(channel, "amq.topic", pattern) == keys


def test_a_pattern_of_many_hashes_is_not_tried_in_every_way(channel):
    bound(channel, "q", "amq.topic", "#.a." * 60 + "b")
    assert not routable(channel, "amq.topic", LONG_KEY)
    assert routable(channel, "amq.topic", LONG_KEY + ".b")


def test_routes_follow_changes_of_bindings_and_give_one_copy(channel):
    patterns = ["#", "a.*", "a.b"]
    assert not routable(channel, "amq.topic", "a.b")
    for pattern in patterns:
        bound(channel, "q", "amq.topic", pattern)
    for pattern in patterns:
        channel.publish("amq.topic", "a.b", b"m")
        assert contents(channel, "q") == "m"
        channel.unbind("q", "amq.topic", pattern)
    assert not routable(channel, "amq.topic", "a.b")


def test_a_routing_key_may_be_any_bytes(channel):
    bound(channel, "q", "amq.topic", "*.b")
    channel.publish("amq.topic", b"\xff.b")
    assert channel.depth("q") == 1


def test_a_message_keeps_its_exchange_and_key_through_exchange_bindings(channel):
    bound(channel, "q", "amq.direct", "a.b")
    channel.bind_exchange("amq.topic", "amq.direct", "a.*")
    assert not routable(channel, "amq.topic", "a.c")
    assert routable(channel, "amq.topic", "a.b")
    message = channel.get("q")
    assert (message.exchange, message.routing_key) == ("amq.topic", "a.b")
    channel.unbind_exchange("amq.topic", "amq.direct", "a.*")
    assert not routable(channel, "amq.topic", "a.b")


def test_loops_and_diamonds_of_exchanges_give_one_copy(channel):
    for name in "xyz":
        channel.declare_exchange(name, "fanout")
        bound(channel, "q", name)
    for source in "xyz":
        for destination in "xyz":
            channel.bind_exchange(source, destination)
    channel.publish("x", "", b"m")
    assert contents(channel, "q") == "m"


def test_alternate_exchanges_take_only_what_matched_nothing(channel):
    with_alternate(channel, "x", "y")
    with_alternate(channel, "y", "amq.fanout")
    bound(channel, "q", "x", "known")
    bound(channel, "rest", "amq.fanout")
    channel.bind_exchange("x", "amq.topic", "dead end")
    assert routable(channel, "x", "known")
    assert routable(channel, "x", "unknown")
    assert not routable(channel, "x", "dead end")
    assert [(m.exchange, m.routing_key) for m in channel.fetch("rest")] == [("x", "unknown")]


def test_an_inner_exchange_uses_its_alternate_though_other_queues_matched(channel):
    with_alternate(channel, "x", "amq.topic")
    bound(channel, "rest", "amq.topic", "#")
    bound(channel, "q", "amq.fanout")
    channel.bind_exchange("amq.fanout", "x")
    channel.publish("amq.fanout", "k")
    assert (channel.depth("q"), channel.depth("rest")) == (1, 1)


@pytest.mark.parametrize("alternate", ["missing", "x", "y", ""])
def test_an_alternate_that_leads_nowhere_returns_the_message(channel, alternate):
    channel.declare("q")
    with_alternate(channel, "x", alternate)
    with_alternate(channel, "y", "x")
    assert not routable(channel, "x", "q")


@pytest.mark.parametrize("exchange", ["", "amq.direct", "amq.topic"])
def test_cc_and_bcc_add_keys_and_bcc_is_hidden(channel, exchange):
    for name in "abcd":
        bound(channel, name, exchange or "amq.fanout", name)
    copies = ["b", "a", 7, b"d"]
    channel.publish(exchange, "a", headers={"CC": copies, "BCC": ["c"], "z": 1})
    for name in "abc":
        [message] = channel.fetch(name)
        assert (message.routing_key, message.headers) == ("a", {"CC": copies, "z": 1})
    assert channel.depth("d") == 0


def test_a_returned_message_has_lost_its_bcc(channel):
    channel.publish("", "a", mandatory=True, headers={"BCC": ["b"]})
    assert channel.returns()[0].properties == {"headers": {}}


@pytest.mark.parametrize("name", ["CC", "BCC"])
@pytest.mark.parametrize(("value", "type_name"), [("a", "longstr"), (None, "void")])
def test_cc_and_bcc_must_be_arrays(channel, name, value, type_name):
    channel.publish("", "q", headers={name.lower(): value})
    text = f'invalid message: {{unacceptable_type_in_header,"{name}",{type_name}}}'
    with refused(channel, 406, text):
        channel.publish("", "q", headers={name: value})


class TestUnroutableExchange:
    """Leveret's own."""

    @pytest.fixture
    def harness(self, make_harness):
        return make_harness(unroutable_exchange="lost", unroutable_max_length=2)

    def test_it_catches_what_was_neither_routed_nor_returned(self, channel):
        channel.declare("q")
        channel.publish("", "q")
        channel.publish("amq.topic", "returned", mandatory=True)
        channel.publish("amq.topic", "dropped")
        seen = [(each.exchange, each.routing_key) for each in channel.fetch("lost")]
        assert seen == [("amq.topic", "dropped")]

    def test_it_is_durable_and_keeps_the_newest(self, harness, channel):
        channel.put("missing", b"a", b"b", b"c", delivery_mode=2)
        harness.restart()
        channel = harness.channel()
        assert channel.declare_exchange("lost", "fanout", durable=True)
        assert contents(channel, "lost") == "bc"
