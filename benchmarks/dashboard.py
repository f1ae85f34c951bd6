"""Measure what an open dashboard costs: the broker's CPU time per second, with each page open.

The broker has one thread for messages, so that share of a core is the share of throughput lost.
"""

import shutil
import time

import click
from pamqp.commands import Exchange, Queue
from playwright.sync_api import Page, sync_playwright
from process import Server
from wire import Peer, publish_frames

SETTLE_S = 3  # For the page's first requests, which aren't paced.
PAGES = {
    "overview": "",
    "queues": "queues",
    "queues by rate": "queues?sort=-message_stats.publish_details.rate",
    "one queue": "queues/%2F/q0",
    "routing map": "map",
}


def populate(server: Server, size: int) -> None:
    """Every queue is bound and has a message with no consumer, so each needs attention."""
    peer, names = Peer(server.url), [f"q{number}" for number in range(size)]
    peer.call(Exchange.Declare, exchange="x", exchange_type="direct")
    peer.call_many(Queue.Declare, [{"queue": name} for name in names])
    peer.call_many(Queue.Bind, [{"queue": n, "exchange": "x", "routing_key": n} for n in names])
    peer.fill([publish_frames("x", name, b"waiting") for name in names], size)
    peer.close()


def http_url(server: Server) -> str:
    sockets = server.process.net_connections()
    [port] = {each.laddr.port for each in sockets if each.status == "LISTEN"} - {server.port}
    return f"http://127.0.0.1:{port}/"


def busy_percent(server: Server, page: Page, seconds: int) -> float:
    page.wait_for_timeout(SETTLE_S * 1000)
    began, spent = time.monotonic(), server.cpu_s()
    page.wait_for_timeout(seconds * 1000)
    return (server.cpu_s() - spent) / (time.monotonic() - began) * 100


@click.command(help=__doc__)
@click.option("--queues", "sizes", type=int, multiple=True, default=(100, 10_000))
@click.option("--seconds", default=30, help="For which each page is watched.")
@click.argument("names", nargs=-1, type=click.Choice(["closed", *PAGES]))
def main(sizes: tuple[int, ...], seconds: int, names: tuple[str, ...]) -> None:
    if not (chromium := shutil.which("chromium")):
        raise click.ClickException("this needs chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        for size in sizes:
            with Server() as server:
                populate(server, size)
                url = http_url(server)
                page.request.post(
                    f"{url}api/session", data={"username": "guest", "password": "guest"}
                )
                for name in names or ["closed", *PAGES]:
                    page.goto("about:blank")
                    if name in PAGES:
                        page.goto(f"{url}#/{PAGES[name]}")
                        page.locator("td a, .box").first.wait_for()
                    print(f"{name}, {size:,} queues: {busy_percent(server, page, seconds):.1f}%")


if __name__ == "__main__":
    main()
