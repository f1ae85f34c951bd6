"""The main flows with a real client, over a socket, against `leveret serve`."""

import datetime
from decimal import Decimal
from queue import SimpleQueue

import pika
import pytest
from pika.adapters.thread_safe_connection import Connection
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError

from tests.support.server import TIMEOUT_S, ServerProcess

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")

PERSISTENT = pika.BasicProperties(delivery_mode=2)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = ServerProcess(tmp_path_factory.mktemp("pika"))
    yield server
    server.kill()


@pytest.fixture(params=[pika.BlockingConnection, Connection], ids=["blocking", "threaded"])
def connection(request, server):
    connection = request.param(pika.URLParameters(server.url))
    yield connection
    connection.close()


@pytest.fixture
def blocking(server):
    with server.connect() as connection:
        yield connection.channel()


def new_queue(channel, **arguments):
    table = {"x-" + name.replace("_", "-"): value for name, value in arguments.items()}
    return channel.queue_declare("", exclusive=True, arguments=table).method.queue


def listen(connection, channel, queue, **options):
    """Start a consumer. The result waits for its next delivery: method, properties and body."""
    inbox = SimpleQueue()
    channel.basic_consume(queue, lambda _, *delivery: inbox.put(delivery), **options)

    def receive():
        if isinstance(connection, pika.BlockingConnection) and inbox.empty():
            connection.process_data_events(TIMEOUT_S)
        return inbox.get(timeout=TIMEOUT_S)

    return receive


def test_a_large_message_with_rich_headers(connection):
    channel = connection.channel()
    queue = new_queue(channel)
    channel.queue_bind(queue, "amq.topic", "orders.#")
    moment = datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC)
    headers = {"n": 2**40, "price": Decimal("9.95"), "at": moment, "more": [None, {"b": b"\xff"}]}
    body = bytes(range(256)) * 4000
    channel.basic_publish("amq.topic", "orders.eu", body, pika.BasicProperties(headers=headers))
    method, properties, received = listen(connection, channel, queue)()
    assert (method.routing_key, properties.headers, received) == ("orders.eu", headers, body)


def test_work_is_retried_and_then_dead_lettered(connection):
    channel = connection.channel()
    dead = new_queue(channel)
    queue = new_queue(channel, dead_letter_exchange="", dead_letter_routing_key=dead)
    channel.basic_qos(prefetch_count=1)
    for body in b"bad", b"good":
        channel.basic_publish("", queue, body)
    receive = listen(connection, channel, queue)
    channel.basic_nack(receive()[0].delivery_tag)
    method, _, body = receive()
    assert (body, method.redelivered) == (b"bad", True)
    channel.basic_reject(method.delivery_tag, requeue=False)
    assert receive()[2] == b"good"
    _, properties, body = channel.basic_get(dead)
    assert (body, properties.headers["x-death"][0]["reason"]) == (b"bad", "rejected")


def test_a_request_gets_its_direct_reply(connection):
    channel = connection.channel()
    queue = new_queue(channel)
    receive = listen(connection, channel, "amq.rabbitmq.reply-to", auto_ack=True)
    channel.basic_publish("", queue, b"?", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    channel.basic_publish("", channel.basic_get(queue)[1].reply_to, b"!")
    assert receive()[2] == b"!"


def test_a_channel_error_leaves_the_connection_usable(connection):
    with pytest.raises(ChannelClosedByBroker) as caught:
        connection.channel().queue_declare("missing", passive=True)
    assert caught.value.reply_code == 404
    assert new_queue(connection.channel())


def test_blocking_confirms_tell_refusals_from_returns(blocking):
    queue = new_queue(blocking, max_length=1, overflow="reject-publish")
    blocking.confirm_delivery()
    blocking.basic_publish("", queue, b"a")
    with pytest.raises(NackError):
        blocking.basic_publish("", queue, b"b")
    with pytest.raises(UnroutableError):
        blocking.basic_publish("", "missing", b"c", mandatory=True)


def test_blocking_transactions(blocking):
    queue = new_queue(blocking)
    blocking.tx_select()
    for body, end in (b"a", blocking.tx_rollback), (b"b", blocking.tx_commit):
        blocking.basic_publish("", queue, body)
        end()
    assert [blocking.basic_get(queue)[2] for _ in range(2)] == [b"b", None]


def test_what_was_confirmed_survives_a_kill(make_server):
    server, confirms = make_server(), SimpleQueue()
    connection = Connection(pika.URLParameters(server.url))
    channel = connection.channel()
    channel.queue_declare("q", durable=True)
    channel.confirm_delivery(lambda frame: confirms.put(frame.method))
    bodies = [b"%d" % number for number in range(200)]
    for body in bodies:
        channel.basic_publish("", "q", body, PERSISTENT)
    confirmed = 0
    while confirmed < len(bodies):
        confirm = confirms.get(timeout=TIMEOUT_S)
        assert isinstance(confirm, pika.spec.Basic.Ack)
        confirmed = confirm.delivery_tag
    server.restart(kill=True)
    connection.abort()
    with server.connect() as connection:
        receive = listen(connection, connection.channel(), "q")
        assert [receive()[2] for _ in bodies] == bodies
