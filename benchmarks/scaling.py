"""Measure the broker's CPU time per message as each thing grows tenfold. Each gets a new broker."""

import random
import resource
import threading
from collections.abc import Callable
from functools import partial

import click
from pamqp.commands import Basic, Exchange, Queue
from process import Server
from wire import Peer, ack, publish_frames

MESSAGES = 500_000
BODY = bytes(100)

# Sets a broker up at a size, and gives the messages to publish. The peer must receive each once.
Setup = Callable[[Server, Peer, int], list[bytes]]


def consume(peer: Peer, queues: list[str]) -> None:
    peer.call_many(Queue.Declare, [{"queue": queue} for queue in dict.fromkeys(queues)])
    peer.call_many(Basic.Consume, [{"queue": queue, "no_ack": True} for queue in queues])


def queues(server: Server, peer: Peer, size: int) -> list[bytes]:
    names = [f"q{number}" for number in range(size)]
    consume(peer, names)
    return [publish_frames("", name, BODY) for name in names]


def consumers(server: Server, peer: Peer, size: int) -> list[bytes]:
    consume(peer, ["q"] * size)
    return [publish_frames("", "q", BODY)]


def idle_connections(server: Server, peer: Peer, size: int) -> list[bytes]:
    server.idle = [Peer(server.url) for _ in range(size)]
    return consumers(server, peer, 1)


def bindings(kind: str, server: Server, peer: Peer, size: int) -> list[bytes]:
    spread = kind == "x-consistent-hash"  # There, only a binding to another queue counts.
    names = [f"q{number if spread else 0}" for number in range(size)]
    consume(peer, list(dict.fromkeys(names)))
    peer.call(Exchange.Declare, exchange="x", exchange_type=kind)
    binding = {"topic": "k{}.*.#", "x-consistent-hash": "1"}.get(kind, "k{}")
    calls = [
        {"queue": name, "exchange": "x", "routing_key": binding.format(n), "arguments": {"n": n}}
        for n, name in enumerate(names)
    ]
    peer.call_many(Queue.Bind, calls)
    if kind == "topic":  # No key comes twice.
        return [publish_frames("x", f"k{n % size}.{n}", BODY) for n in range(MESSAGES)]
    return [publish_frames("x", f"k{n}", BODY, headers={"n": n}) for n in range(size)]


def flowing(setup: Setup, server: Server, size: int) -> float:
    consumer = Peer(server.url)
    messages = setup(server, consumer, size)
    reader = threading.Thread(target=consumer.take, args=[MESSAGES])
    before = server.cpu_s()
    reader.start()
    publisher = Peer(server.url)
    for start in range(0, MESSAGES, 50_000):
        publisher.fill(
            messages[start : start + 50_000] if len(messages) == MESSAGES else messages, 50_000
        )
    reader.join()
    return (server.cpu_s() - before) / MESSAGES


def priorities(server: Server, size: int) -> float:
    peer = Peer(server.url)
    peer.declare("q", max_priority=255)
    messages = [publish_frames("", "q", BODY, priority=n) for n in range(size)]
    before = server.cpu_s()
    peer.fill(messages, MESSAGES)
    peer.call(Basic.Consume, queue="q", no_ack=True)
    peer.take(MESSAGES)
    return (server.cpu_s() - before) / MESSAGES


def unacked(server: Server, size: int) -> float:
    peer = Peer(server.url)
    peer.declare("q")
    peer.fill([publish_frames("", "q", BODY, delivery_mode=2)], MESSAGES)
    before = server.cpu_s()
    tag = 0
    while tag < MESSAGES:
        # Prefetch can't be set this high, so each round has consumers of its own.
        peer.call(Basic.Qos, prefetch_count=size // 2)
        for name in "ab":
            peer.send(Basic.Consume, queue="q", consumer_tag=name, nowait=True)
        peer.take(size)
        peer.call_many(Basic.Cancel, [{"consumer_tag": name} for name in "ab"])
        tags = random.Random(tag).sample(range(tag + 1, tag + size + 1), size)
        peer.socket.sendall(b"".join(map(ack, tags)))
        tag += size
    peer.depth("q")
    return (server.cpu_s() - before) / MESSAGES


CASES = {
    "queues": (partial(flowing, queues), 1000, 10_000),
    **{
        f"{kind}-bindings": (partial(flowing, partial(bindings, kind)), 1000, 10_000)
        for kind in ("direct", "fanout", "topic", "headers", "x-consistent-hash")
    },
    "idle-connections": (partial(flowing, idle_connections), 1000, 10_000),
    "consumers": (partial(flowing, consumers), 1000, 10_000),
    "unacked": (unacked, 10_000, 100_000),
    "priorities": (priorities, 25, 255),
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
def main(names: tuple[str, ...]) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 16384), hard))
    for name in names or CASES:
        measure, *sizes = CASES[name]
        costs = []
        for size in sizes:
            with Server() as server:
                costs.append(f"{measure(server, size) * 1e6:.1f} µs at {size:,}")
        print(f"{name}: {', '.join(costs)}", flush=True)


if __name__ == "__main__":
    main()
