"""Just enough of an AMQP client to take messages without decoding their properties."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pamqp.base import Frame
from pamqp.commands import Basic, Channel, Connection, Queue

from ....protocol import frames, methods
from ....protocol.errors import AccessRefused, AMQPError
from ....protocol.message import Message
from ....protocol.splitter import Splitter
from ..client import tls_context
from ..errors import Failure, LoginRefused, Refused, Unreachable

REPLY_TIMEOUT_S = 60.0
PAUSE_S = 0.05  # After this silence, what has come so far may as well be stored.
IDLE_PAUSES = 100  # After this many, other consumers must have taken the rest.
MAX_FRAME_BYTES = 2**27  # A header frame can't be split, so it may exceed what was agreed.
READ_BYTES = 2**18
CHANNEL = 1
CONSUMER_TAG = "leveret-migrate"
CLIENT_PROPERTIES = {
    "product": "Leveret",
    "connection_name": "leveret migrate",
    "capabilities": {"authentication_failure_close": True, "consumer_cancel_notify": True},
}


class Delivery(NamedTuple):
    tag: int
    message: Message


class Source:
    """One virtual host of the old broker. After a failure, the next call connects again."""

    def __init__(self, url: str, vhost: str, ca_file: str | None) -> None:
        address = urlsplit(url)
        self._tls = tls_context(ca_file) if address.scheme == "amqps" else None
        self._host = address.hostname or ""
        self._port = amqp_port(url)
        self._login = login(url)
        self._vhost = vhost
        self._socket: socket.socket | None = None
        self._splitter = Splitter(MAX_FRAME_BYTES)

    def count(self, queue: str) -> int:
        """Messages that are ready. The management API's figure is seconds old."""
        self._connect()
        return int(self._call(Queue.Declare, queue=queue, passive=True).message_count)

    def consume(
        self, queue: str, prefetch: int, wanted: Callable[[], bool]
    ) -> Iterator[Delivery | None]:
        """Deliveries while they are `wanted`, and those already on their way. None is a pause."""
        self._call(Basic.Qos, prefetch_count=prefetch)
        self._call(Basic.Consume, queue=queue, consumer_tag=CONSUMER_TAG)
        pauses = 0
        while wanted() and pauses < IDLE_PAUSES:
            if not self._frame_within(PAUSE_S):
                pauses += 1
                yield None
                continue
            pauses = 0
            if not isinstance(event := self._event(), Delivery):
                raise Failure("the old broker cancelled the consumer; was the queue deleted?")
            yield event
        self._send(Basic.Cancel, consumer_tag=CONSUMER_TAG)
        while isinstance(event := self._event(), Delivery):
            yield event

    def get(self, queue: str, wanted: Callable[[], bool]) -> Iterator[Delivery]:
        """Slower than `consume`, but an auto-delete queue outlives it."""
        while wanted():
            self._send(Basic.Get, queue=queue)
            if not isinstance(event := self._event(), Delivery):
                return
            yield event

    def ack(self, through_tag: int) -> None:
        self._send(Basic.Ack, delivery_tag=through_tag, multiple=True)

    def close(self) -> None:
        """Wait for the answer, so that acks have counted. What is unacknowledged goes back."""
        with contextlib.suppress(Failure):
            if self._socket:
                self._call(Connection.Close, reply_code=200)
        self._drop()

    def _connect(self) -> None:
        if self._socket:
            return
        with self._network():
            self._socket = socket.create_connection((self._host, self._port), REPLY_TIMEOUT_S)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                self._socket = self._tls.wrap_socket(self._socket, server_hostname=self._host)
            self._socket.sendall(frames.PROTOCOL_HEADER)
        self._splitter = Splitter(MAX_FRAME_BYTES)
        self._event()
        response = "\0{}\0{}".format(*self._login)
        greeting = {"client_properties": CLIENT_PROPERTIES, "locale": "en_US"}
        self._send(Connection.StartOk, mechanism="PLAIN", response=response, **greeting)
        tune = self._event()
        # No heartbeats: none could be sent while the new broker is storing a batch.
        self._send(Connection.TuneOk, channel_max=CHANNEL, frame_max=tune.frame_max)
        self._call(Connection.Open, virtual_host=self._vhost)
        self._call(Channel.Open)

    def _call(self, kind: type[Frame], **values: Any) -> Any:
        self._send(kind, **values)
        # Anything else is a delivery that came too late, and is requeued when the channel closes.
        while getattr(event := self._event(), "name", None) != f"{kind.name}Ok":
            pass
        return event

    def _send(self, kind: type[Frame], **values: Any) -> None:
        writer = frames.FrameWriter(MAX_FRAME_BYTES)
        channel = 0 if kind.name.startswith("Connection.") else CHANNEL
        writer.method(channel, methods.encode(kind, **values))
        with self._network():
            self._open_socket(REPLY_TIMEOUT_S).sendall(b"".join(writer.take()))

    def _event(self) -> Any:
        """The next method, or a Delivery for one that has content."""
        payload = self._payload(frames.METHOD)
        index = int.from_bytes(payload[:4])
        if index == Basic.Deliver.index:
            return self._delivery(payload[5 + payload[4] :])  # Past the consumer tag.
        if index == Basic.GetOk.index:
            return self._delivery(payload[4:])
        with self._network():
            method = methods.decode(payload)
        if isinstance(method, Channel.Close | Connection.Close):
            raise self._closed_by_peer(method)
        return method

    def _closed_by_peer(self, close: Any) -> Refused:
        refusal = Refused
        if isinstance(close, Channel.Close):
            self._send(Channel.CloseOk)
            self.close()
        else:
            with contextlib.suppress(Failure):
                self._send(Connection.CloseOk)
            self._drop()
            if close.reply_code == AccessRefused.reply_code:
                refusal = LoginRefused
        return refusal(f"the old broker said: {close.reply_text}", int(close.reply_code or 0))

    def _delivery(self, fields: bytes) -> Delivery:
        """From the tag, the redelivered flag, the exchange and a key that need not be UTF-8."""
        key_at = 10 + fields[9]
        route = fields[10:key_at], fields[key_at + 1 : key_at + 1 + fields[key_at]]
        header = self._payload(frames.HEADER)
        size = int.from_bytes(header[4:12])
        body = bytearray()
        while len(body) < size:
            body += self._payload(frames.BODY)
        return Delivery(int.from_bytes(fields[:8]), Message(*route, header[12:], bytes(body)))

    def _payload(self, kind: int) -> bytes:
        splitter = self._splitter
        with self._network():
            if not self._frame_within(REPLY_TIMEOUT_S):
                raise TimeoutError(f"no answer in {REPLY_TIMEOUT_S:.0f} s")
            splitter.advance()
            if splitter.kind != kind:
                raise ConnectionError(f"it sent a frame of type {splitter.kind}, not {kind}")
        return splitter.data[splitter.start : splitter.end]

    def _frame_within(self, silence_s: float) -> bool:
        """Read until a frame is whole, or nothing has come for so long. The frame is left."""
        with self._network():
            while not self._splitter.advance():
                try:
                    data = self._open_socket(silence_s).recv(READ_BYTES)
                except TimeoutError:
                    return False
                if not data:
                    raise ConnectionError("it closed the connection")
                self._splitter.feed(data)
        self._splitter.step_back()
        return True

    def _open_socket(self, timeout_s: float) -> socket.socket:
        if self._socket is None:
            raise ConnectionError("the connection is closed")
        self._socket.settimeout(timeout_s)
        return self._socket

    @contextlib.contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except (OSError, AMQPError) as error:
            self._drop()
            why = (error.strerror or error) if isinstance(error, OSError) else "it isn't AMQP 0-9-1"
            raise Unreachable(f"can't read from {self._host}:{self._port}: {why}") from None

    def _drop(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None


def amqp_port(url: str) -> int:
    address = urlsplit(url)
    return address.port or (5671 if address.scheme == "amqps" else 5672)


def login(url: str) -> tuple[str, str]:
    address = urlsplit(url)
    return unquote(address.username or "guest"), unquote(address.password or "guest")
