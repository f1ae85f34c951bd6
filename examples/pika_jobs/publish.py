"""Publish jobs, and wait until the broker has them on disk: python publish.py JOB...

pika.Connection succeeds BlockingConnection. It does its I/O on a thread of its own.
"""

import os
import queue
import sys

import pika

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
PERSISTENT = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)

jobs = sys.argv[1:]
confirms = queue.SimpleQueue()

with pika.Connection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    channel.queue_declare("jobs", durable=True)
    channel.confirm_delivery(lambda frame: confirms.put(frame.method))
    for job in jobs:
        channel.basic_publish("", "jobs", job.encode(), PERSISTENT)

    # Messages are numbered from 1, and one confirm may cover all up to its number.
    waiting = set(range(1, len(jobs) + 1))
    while waiting:
        confirm = confirms.get(timeout=30)
        if isinstance(confirm, pika.spec.Basic.Nack):
            sys.exit("the broker refused a job")
        first = min(waiting) if confirm.multiple else confirm.delivery_tag
        waiting.difference_update(range(first, confirm.delivery_tag + 1))

print(f"confirmed {len(jobs)}")
