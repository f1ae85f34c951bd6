"""The hand-packed frames, held to pamqp."""

import pamqp.frame
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pamqp import body, commands, header

from leveret.protocol import frames, methods
from leveret.protocol.message import Message
from tests.support.harness import Harness

channels = st.integers(1, 65535)
tags = st.integers(1, 2**63 - 1)
names = st.text("abcXYZ019-_.:", max_size=127)
keys = st.text(max_size=60)


@pytest.fixture(scope="module")
def shared_channel(tmp_path_factory):
    harness = Harness(tmp_path_factory.mktemp("data"))
    channel = harness.channel()
    channel.declare("q")
    channel.bind("q", "amq.fanout")
    yield channel
    harness.stop()


def written(write, frame_max=131072):
    writer = frames.FrameWriter(frame_max)
    write(writer)
    size = writer.size()
    data = b"".join(writer.take())
    assert (size, writer.size()) == (len(data), 0)
    return data


@given(channels, keys, tags, st.booleans(), names, keys, st.integers(0, 40_000), st.data())
def test_a_delivery_is_what_pamqp_would_send(
    channel, consumer_tag, tag, redelivered, exchange, key, size, data
):
    frame_max = data.draw(st.sampled_from([4096, 8192, 131072]))
    content = (b"0123456789" * 4000)[:size]
    properties = commands.Basic.Properties(message_id="m", priority=3)
    message = Message(exchange.encode(), key.encode(), properties.marshal(), content)

    ours = written(
        lambda writer: writer.deliver(channel, consumer_tag.encode(), tag, redelivered, message),
        frame_max,
    )

    step = frame_max - 8
    theirs = [
        commands.Basic.Deliver(consumer_tag, tag, redelivered, exchange, key),
        header.ContentHeader(0, size, properties),
        *[body.ContentBody(content[at : at + step]) for at in range(0, size, step)],
    ]
    assert ours == b"".join(pamqp.frame.marshal(frame, channel) for frame in theirs)


@given(channels, tags, st.booleans())
def test_confirms_are_what_pamqp_would_send(channel, tag, multiple):
    for method, expected in [
        (frames.BASIC_ACK, commands.Basic.Ack(tag, multiple)),
        (frames.BASIC_NACK, commands.Basic.Nack(tag, multiple, requeue=False)),
    ]:
        ours = written(lambda writer, method=method: writer.confirm(channel, method, tag, multiple))
        assert ours == pamqp.frame.marshal(expected, channel)


@given(keys, st.binary(min_size=1, max_size=50))
def test_a_publish_by_pamqp_arrives_as_it_was_sent(shared_channel, key, content):
    sent = [
        commands.Basic.Publish(exchange="amq.fanout", routing_key=key),
        header.ContentHeader(0, len(content), commands.Basic.Properties(app_id="a")),
        body.ContentBody(content),
    ]
    shared_channel.client.write(b"".join(pamqp.frame.marshal(frame, 1) for frame in sent))

    (got,) = shared_channel.fetch("q")
    assert (got.exchange, got.routing_key, got.body) == ("amq.fanout", key, content)
    assert got.properties == {"app_id": "a"}


@given(names, st.lists(st.booleans(), min_size=5, max_size=5), st.dictionaries(names, keys))
def test_other_methods_agree_with_pamqp(queue, flags, arguments):
    theirs = commands.Queue.Declare(0, queue, *flags, dict(sorted(arguments.items())))
    payload = pamqp.frame.marshal(theirs, 1)[7:-1]

    assert dict(methods.decode(payload)) == dict(theirs)
    assert methods.encode(commands.Queue.Declare, **dict(theirs)) == payload
