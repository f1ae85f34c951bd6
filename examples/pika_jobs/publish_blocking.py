"""publish.py with BlockingConnection, which pika has deprecated and most programs still use."""

import os
import sys

import pika

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
PERSISTENT = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)

with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    channel.queue_declare("jobs", durable=True)
    channel.confirm_delivery()  # Each publish now waits for its confirm.
    for job in sys.argv[1:]:
        channel.basic_publish("", "jobs", job.encode(), PERSISTENT, mandatory=True)

print(f"confirmed {len(sys.argv) - 1}")
