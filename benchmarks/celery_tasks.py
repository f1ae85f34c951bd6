"""Measure real Celery tasks a second through running brokers.

    python benchmarks/celery_tasks.py amqp://127.0.0.1:5672 amqp://127.0.0.1:5673

One process sends tasks that do nothing while one solo worker runs them, late-acked. Most of the
time goes to Celery itself, so the brokers differ by the CPU that they leave it.
"""

import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from statistics import median

import click
from celery import Celery
from pamqp.commands import Queue
from wire import Peer

PATIENCE_S = 120

app = Celery("celery_tasks")
app.conf.update(task_ignore_result=True, task_acks_late=True, worker_prefetch_multiplier=64)


@app.task(name="nothing")
def nothing(number: int) -> None:
    pass


def wait_for(peer: Peer, queue: str, messages: int, consumers: int) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        reply = peer.call(Queue.Declare, queue=queue, passive=True)
        if (reply.message_count, reply.consumer_count) == (messages, consumers):
            return
        time.sleep(0.02)
    raise TimeoutError("the worker is stuck")


def measure(url: str, count: int) -> float:
    queue, peer = f"bench-{uuid.uuid4().hex[:8]}", Peer(url)
    peer.declare(queue)
    options = "--pool=solo --concurrency=1 --without-mingle --without-gossip --without-heartbeat"
    worker = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "celery",
            "-A",
            "celery_tasks",
            "worker",
            "-Q",
            queue,
            *options.split(),
        ],
        cwd=Path(__file__).parent,
        env={**os.environ, "CELERY_BROKER_URL": url},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_for(peer, queue, 0, 1)
        began = time.perf_counter()
        with app.connection_for_write(url) as connection:
            producer = app.amqp.Producer(connection)
            for number in range(count):
                nothing.apply_async([number], queue=queue, producer=producer)
        wait_for(peer, queue, 0, 1)
        return count / (time.perf_counter() - began)
    finally:
        worker.kill()
        worker.wait()
        peer.call(Queue.Delete, queue=queue)
        peer.close()


@click.command(help=__doc__)
@click.argument("urls", nargs=-1, required=True)
@click.option("--tasks", default=10_000, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(urls: tuple[str, ...], tasks: int, rounds: int) -> None:
    rates = [[measure(url, tasks) for url in urls] for _ in range(rounds)]
    for number, side in enumerate(zip(*rates, strict=True), 1):
        print(f"broker {number}: {median(side):,.0f} tasks a second")


if __name__ == "__main__":
    main()
