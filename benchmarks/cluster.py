"""The figures of docs/cluster.md. Each command starts a PostgreSQL and nodes of its own."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from statistics import median

import click
from cluster_setup import Cluster, Node
from pamqp.commands import Basic, Confirm
from wire import Peer, publish_frames

MB = 1_000_000
QUEUE = "work"
MESSAGE = publish_frames("", QUEUE, bytes(1000), delivery_mode=2)
# How many virtual hosts the owner has, and how many messages wait in the first.
CASES = {
    "One virtual host": (1, 0),
    "With a backlog of 500 MB": (1, 500_000),
    "50 of them": (50, 0),
}
SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP)


@click.group(help=__doc__)
def main() -> None:
    pass


def publish_until_closed(peer: Peer) -> int:
    """Returns how many were confirmed."""
    confirmed = 0
    with suppress(ConnectionError), peer.socket:
        peer.call(Confirm.Select)
        while True:
            peer.socket.sendall(MESSAGE)
            confirmed = peer.receive().delivery_tag
            time.sleep(0.002)
    return confirmed


def come_back(heir: Node, how: int, vhost: str, client: Peer) -> None:
    with suppress(ConnectionError), client.socket:
        if how == signal.SIGTERM:  # Until it is closed, the heir would relay to the old owner.
            client.receive()
    peer = heir.connect(vhost)
    peer.fill([MESSAGE], 1)
    if not isinstance(peer.call(Basic.Get, queue=QUEUE, no_ack=True), Basic.GetOk):
        sys.exit(f"a confirmed message in vhost '{vhost}' is missing")
    peer.close()


def take_over(cluster: Cluster, owner: Node, vhosts: list[str], how: int) -> tuple[Node, float]:
    """The heir, and the seconds until it has confirmed and delivered in every virtual host."""
    clients = [owner.connect(vhost) for vhost in vhosts]  # They keep those from moving.
    publisher = owner.connect()
    depth = publisher.depth(QUEUE)
    heir = cluster.start()
    with ThreadPoolExecutor(1 + len(vhosts)) as threads:
        confirmed = threads.submit(publish_until_closed, publisher)
        try:
            time.sleep(0.5)
            began = time.perf_counter()
            owner.process.send_signal(how)
            list(threads.map(partial(come_back, heir, how), vhosts, clients))
            seconds = time.perf_counter() - began
            if how == signal.SIGTERM:
                owner.process.wait()
        finally:
            owner.kill()
    peer = heir.connect()
    if (lost := depth + confirmed.result() - peer.depth(QUEUE)) > 0:
        sys.exit(f"{lost} confirmed messages are missing")
    peer.close()
    return heir, seconds


@main.command()
@click.option("--rounds", default=3, show_default=True)
def failover(rounds: int) -> None:
    """Time from a signal to the owner until another node serves all that it had."""
    print(f"| The owner has | {' | '.join(how.name for how in SIGNALS)} |")
    print("| --- |" + " ---: |" * len(SIGNALS))
    for case, (count, backlog) in CASES.items():
        with Cluster() as cluster:
            owner = cluster.start()
            vhosts = ["/", *(f"vhost-{number}" for number in range(1, count))]
            for vhost in vhosts:
                owner.api.put("vhosts", vhost, body={})
                peer = owner.connect(vhost)
                peer.declare(QUEUE)
                peer.fill([MESSAGE], backlog)
                peer.close()
            cells = []
            for how in SIGNALS:
                times = []
                for _ in range(rounds):
                    owner, seconds = take_over(cluster, owner, vhosts, how)
                    times.append(seconds)
                cells.append(f"{median(times):.2f} s ({max(times):.2f})")
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


@main.command()
@click.option("--minutes", default=4, show_default=True)
@click.option("--rate", default=2000, show_default=True, help="Messages of 1 kB a second.")
def growth(minutes: int, rate: int) -> None:
    """The database's size while messages pass through and are acked."""
    with Cluster() as cluster:
        node = cluster.start()
        publisher, consumer = node.connect(), node.connect()
        publisher.declare(QUEUE)
        consumer.call(Basic.Consume, queue=QUEUE)
        wal_before, began = cluster.ask("select pg_current_wal_lsn()"), time.monotonic()
        print("| Minute | Published, MB | Stored, MB | On disk, MB | WAL written, MB |")
        print("| ---: | ---: | ---: | ---: | ---: |")
        for tick in range(1, minutes * 600 + 1):
            publisher.fill([MESSAGE], rate // 10)
            consumer.take(rate // 10, ack_every=rate)
            time.sleep(max(0, began + tick / 10 - time.monotonic()))
            if tick % 600 == 0:
                sizes = cluster.ask(
                    "select sum(size), pg_total_relation_size('leveret.chunks'),"
                    f" pg_current_wal_lsn() - '{wal_before}' from leveret.listing"
                )
                cells = [publisher.published * 1000, *map(int, sizes.split("|"))]
                megabytes = " | ".join(f"{cell / MB:,.0f}" for cell in cells)
                print(f"| {tick // 600} | {megabytes} |", flush=True)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("command", nargs=-1, required=True)
def run(command: tuple[str, ...]) -> None:
    """Run a command, in which OWNER and RELAY stand for the AMQP URLs of two nodes."""
    with Cluster() as cluster:
        urls = {"OWNER": cluster.start().url(), "RELAY": cluster.start().url()}
        sys.exit(subprocess.run([urls.get(word, word) for word in command]).returncode)


if __name__ == "__main__":
    main()
