"""Measure Leveret's memory, disk use and pauses in its worst situations. Each gets a new broker.

Memory is growth of the resident set over the empty broker. It takes a few minutes and 3 GB of disk.
"""

import resource
import time
from collections.abc import Callable

import click
from management import request
from pamqp.commands import Basic, Channel, Queue
from process import MB, Bystander, Server
from wire import FRAME_MAX, Peer, ack, method_frame, publish_frames

from leveret.protocol import frames

MILLION = 1_000_000
SITUATIONS: dict[str, Callable[[Server], str]] = {}


def situation(function: Callable[[Server], str]) -> Callable[[Server], str]:
    SITUATIONS[function.__name__.replace("_", "-")] = function
    return function


def backlog(server: Server, count: int, size: int, variants=({},), mode=2, **arguments) -> Peer:
    peer = Peer(server.url)
    peer.declare("backlog", **arguments)
    body = bytes(size)
    peer.fill(
        [publish_frames("", "backlog", body, delivery_mode=mode, **v) for v in variants], count
    )
    return peer


def wait_until(condition: Callable[[], bool], limit_s: float = 120) -> float:
    began = time.perf_counter()
    while not condition() and time.perf_counter() - began < limit_s:
        time.sleep(0.1)
    return time.perf_counter() - began


def restarted(server: Server, count: int, size: int, variants=({},), **arguments) -> str:
    backlog(server, count, size, variants, **arguments)
    before = server.growth_mb()
    server.kill()
    seconds = server.start()
    assert Peer(server.url).depth("backlog") == count
    after = server.growth_mb()
    return f"{before:.0f} MB; after SIGKILL, serving in {seconds:.2f} s with {after:.0f} MB"


@situation
def idle(server: Server) -> str:
    time.sleep(1)
    before = server.cpu_s()
    time.sleep(10)
    share = (server.cpu_s() - before) / 10
    size = server.process.memory_info().rss / MB
    for path in ("/api/overview", "/api/queues", "/metrics"):
        request(server, path)
    queried = server.process.memory_info().rss / MB
    return (
        f"handshake after {server.started_in_s:.2f} s; {size:.0f} MB in all, and {queried:.0f} MB "
        f"after HTTP use; {share:.1%} of a core"
    )


@situation
def million(server: Server) -> str:
    return restarted(server, MILLION, 1000)


@situation
def ten_million(server: Server) -> str:
    return restarted(server, 10 * MILLION, 100)


@situation
def priorities(server: Server) -> str:
    return restarted(server, MILLION, 1000, [{"priority": n} for n in range(256)], max_priority=255)


@situation
def ttls(server: Server) -> str:
    variants = [{"expiration": str(3_600_000 + n)} for n in range(100)]
    return restarted(server, MILLION, 1000, variants, message_ttl=7_200_000)


@situation
def transient(server: Server) -> str:
    backlog(server, MILLION, 1000, mode=1)
    return f"{server.growth_mb():.0f} MB"


@situation
def drained(server: Server) -> str:
    peer = Peer(server.url)
    peer.declare("forgotten")
    peer.fill([publish_frames("", "forgotten", b"old", delivery_mode=2)], 1)
    peer = backlog(server, MILLION, 1000)
    peer.call(Basic.Qos, prefetch_count=1000)
    peer.call(Basic.Consume, queue="backlog")
    peer.take(MILLION, ack_every=100)
    seconds = wait_until(lambda: server.disk_mb() < 64)
    time.sleep(10)
    return f"under 64 MB on disk after {seconds:.1f} s, and {server.disk_mb():.0f} MB 10 s later"


@situation
def never_reads(server: Server) -> str:
    deaf = Peer(server.url)
    deaf.declare("backlog")
    deaf.call(Basic.Consume, queue="backlog", no_ack=True)
    with Bystander(server) as bystander:
        backlog(server, 500_000, 1000, mode=1)
    return (
        f"{bystander.peak_mb:.0f} MB at most; another client's p99 is {bystander.p99_ms():.1f} ms"
    )


@situation
def never_acks(server: Server) -> str:
    peer = backlog(server, 100_000, 10_000, [{}], mode=1)
    peer.call(Basic.Consume, queue="backlog")
    peer.take(100_000)
    held = server.growth_mb()
    with Bystander(server) as bystander:
        peer.close()
    return f"{held:.0f} MB for 1,000 MB of unacked bodies; as it closes, {bystander.worst()}"


@situation
def purge(server: Server) -> str:
    peer = backlog(server, MILLION, 1000)
    with Bystander(server) as bystander:
        peer.call(Queue.Purge, queue="backlog")
        wait_until(lambda: server.disk_mb() < 64)
    return bystander.worst()


@situation
def delete(server: Server) -> str:
    peer = backlog(server, MILLION, 1000)
    with Bystander(server) as bystander:
        peer.call(Queue.Delete, queue="backlog")
        wait_until(lambda: server.disk_mb() < 64)
    return bystander.worst()


@situation
def expire(server: Server) -> str:
    """All at once, since they wait behind one that lasts; and each is dead-lettered."""
    arguments = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    backlog(server, 1, 10, **arguments).declare("dead")
    peer = backlog(server, MILLION, 1000, [{"expiration": "1"}], **arguments)
    with Bystander(server) as bystander:
        peer.call(Basic.Get, queue="backlog", no_ack=True)
        wait_until(lambda: peer.depth("dead") == MILLION)
    return bystander.worst()


@situation
def compact(server: Server) -> str:
    peer = Peer(server.url)
    for queue in ("backlog", "kept"):
        peer.declare(queue)
    keys = ["kept"] + ["backlog"] * 3
    peer.fill([publish_frames("", key, bytes(1000), delivery_mode=2) for key in keys], MILLION)
    before = server.disk_mb()
    with Bystander(server) as bystander:
        peer.call(Queue.Purge, queue="backlog")
        wait_until(lambda: server.disk_mb() < before * 0.29)
    return f"{before:.0f} MB to {server.disk_mb():.0f} MB on disk; {bystander.worst()}"


@situation
def mass_ack(server: Server) -> str:
    peer = backlog(server, MILLION, 100)
    peer.call(Basic.Consume, queue="backlog")
    peer.take(MILLION)
    held = server.growth_mb()
    with Bystander(server) as bystander:
        peer.socket.sendall(ack(0, multiple=True))
        peer.depth("backlog")
    return f"{held:.0f} MB while they are held; {bystander.worst()}"


@situation
def connections(server: Server) -> str:
    peers = [Peer(server.url) for _ in range(5000)]
    return f"{server.growth_mb() * 1000 / len(peers):.1f} kB each"


@situation
def queues(server: Server) -> str:
    names = [{"queue": f"queue-{number}", "durable": True} for number in range(10_000)]
    Peer(server.url).call_many(Queue.Declare, names)
    return f"{server.growth_mb() * 1000 / len(names):.1f} kB each"


@situation
def churn(server: Server) -> str:
    def cycle(count: int) -> tuple[float, int]:
        for number in range(count):
            peer = Peer(server.url)
            peer.call(Queue.Declare, exclusive=True)
            peer.call(Basic.Consume)
            peer.close() if number % 2 else peer.socket.close()
        time.sleep(0.5)
        return server.growth_mb(), server.process.num_fds()

    (first_mb, first_fds), (then_mb, then_fds) = cycle(2000), cycle(20_000)
    return f"{then_mb - first_mb:+.1f} MB and {then_fds - first_fds:+} descriptors"


@situation
def unfinished(server: Server) -> str:
    """One client begins a message of the largest size on each channel, and finishes none."""
    offender = Peer(server.url)
    whole = publish_frames("", "nowhere", bytes(16 * 1024 * 1024))
    parts, at = [], 0
    while at < len(whole) - FRAME_MAX:
        end = at + frames.FRAME_OVERHEAD + int.from_bytes(whole[at + 3 : at + 7])
        parts.append(whole[at:end])
        at = end
    with Bystander(server) as bystander:
        for number in range(2, 8):
            offender.socket.sendall(method_frame(number, Channel.Open))
            for part in parts:
                offender.socket.sendall(part[:1] + number.to_bytes(2) + part[3:])
    return f"{bystander.peak_mb:.0f} MB at most; {bystander.worst()}"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SITUATIONS)))
def main(names: tuple[str, ...]) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    for name in names or SITUATIONS:
        with Server() as server:
            print(f"{name}: {SITUATIONS[name](server)}", flush=True)


if __name__ == "__main__":
    main()
