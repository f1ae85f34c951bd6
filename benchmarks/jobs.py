"""Measure how long the jobs on a deep queue take, and how long they hold up another client."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import click
from bounds import wait_until
from pamqp.commands import Basic
from process import Bystander, Server
from wire import Peer, publish_frames

from leveret.server.cli.client import Api


def api_of(server: Server) -> Api:
    listening = [each for each in server.process.net_connections() if each.status == "LISTEN"]
    port = next(each.laddr.port for each in listening if each.laddr.port != server.port)
    api = Api(f"http://127.0.0.1:{port}", "guest", "guest")
    api.get("overview")  # The first request loads the API.
    return api


@contextmanager
def timed(server: Server, name: str) -> Iterator[None]:
    with Bystander(server) as bystander:
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
    print(f"{name}: {seconds:.2f} s; {bystander.worst()}; {bystander.peak_mb:.0f} MB", flush=True)


def move(api: Api, source: str, **wanted: str) -> None:
    path = ("queues", "/", source, "move")
    api.post(*path, body=wanted)
    wait_until(lambda: api.get(*path)["state"] == "done")


@click.command(help=__doc__)
@click.option("--count", default=1_000_000, show_default=True, help="Messages of 1 kB.")
def main(count: int) -> None:
    with Server() as server:
        peer, api = Peer(server.url), api_of(server)
        for name in ("jobs", "aside"):
            peer.declare(name)
        variants = [{"priority": n, "headers": {"task": f"task-{n}"}} for n in range(10)]
        tasks = [publish_frames("", "jobs", bytes(1000), delivery_mode=2, **v) for v in variants]
        peer.fill(tasks, count)

        with timed(server, "peek at the end"):
            api.get("queues", "/", "jobs", "peek", offset=count - 20)
        with timed(server, "count by task"):
            api.get("queues", "/", "jobs", "tasks", limit=count)
        with timed(server, "move one task in ten"):
            move(api, "jobs", destination="aside", task="task-3")
        with timed(server, "move the rest"):
            move(api, "jobs", destination="aside")
        with timed(server, "add priorities, until the first delivery"):
            api.patch("queues", "/", "aside", body={"arguments": {"x-max-priority": 9}})
            peer.call(Basic.Qos, prefetch_count=1)
            peer.call(Basic.Consume, queue="aside")
            peer.take(1)


if __name__ == "__main__":
    main()
