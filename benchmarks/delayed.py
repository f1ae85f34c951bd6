"""Measure a delayed-message exchange that holds a million messages: memory, lateness and pauses."""

import random
import time

import click
from bounds import wait_until
from jobs import api_of, timed
from pamqp.commands import Basic, Exchange, Queue
from process import Server
from wire import Peer, publish_frames

HOUR_MS = 3_600_000
PROBES = 300


def delayed(key: str, delay_ms: int, size: int = 0) -> bytes:
    return publish_frames("later", key, bytes(size), delivery_mode=2, headers={"x-delay": delay_ms})


def lateness_ms(peer: Peer, delay_ms: int) -> float:
    began = time.perf_counter()
    peer.socket.sendall(delayed("probes", delay_ms, 1))
    peer.take(1)
    return (time.perf_counter() - began) * 1000 - delay_ms


@click.command(help=__doc__)
@click.option("--count", default=1_000_000, show_default=True)
@click.option("--size", default=1000, show_default=True, help="Of each body.")
def main(count: int, size: int) -> None:
    rng = random.Random(0)
    with Server() as server:
        peer = Peer(server.url)
        kind = {"exchange_type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}}
        peer.call(Exchange.Declare, exchange="later", durable=True, **kind)
        for name in ("jobs", "probes"):
            peer.declare(name)
            peer.call(Queue.Bind, queue=name, exchange="later", routing_key=name)

        delays_ms = [rng.randrange(HOUR_MS, 2000 * HOUR_MS) for _ in range(1000)]
        with timed(server, "publish"):
            peer.fill([delayed("jobs", ms, size) for ms in delays_ms], count)
        server.kill()
        seconds = server.start()
        print(f"after SIGKILL: serving in {seconds:.2f} s with {server.growth_mb():.0f} MB")

        peer = Peer(server.url)
        peer.call(Basic.Consume, queue="probes", no_ack=True)
        late = sorted(lateness_ms(peer, rng.randrange(1, 30)) for _ in range(PROBES))
        print(f"late by {late[0]:.1f} to {late[-1]:.1f} ms; median {late[PROBES // 2]:.1f} ms")

        api = api_of(server)
        assert api.get("delayed")[0]["messages"] == count
        with timed(server, "list the first 500"):
            api.get("delayed", "/", "later", count=500)
        with timed(server, "search all, to cancel one"):
            api.delete("delayed", "/", "later", routing_key="other")
        with timed(server, "cancel all"):
            api.delete("delayed", "/", "later", all=True)

        peer, burst = Peer(server.url), count // 10
        with timed(server, f"publish and release {burst} with one delay of 1 s"):
            peer.fill([delayed("jobs", 1000, size)], burst)
            wait_until(lambda: peer.depth("jobs") == burst)


if __name__ == "__main__":
    main()
