"""consume.py with BlockingConnection, which pika has deprecated and most programs still use."""

import contextlib
import os

import pika

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")

with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    channel.queue_declare("jobs", durable=True)
    channel.basic_qos(prefetch_count=10)
    with contextlib.suppress(KeyboardInterrupt):
        for delivery, _properties, body in channel.consume("jobs"):
            print(body.decode(), flush=True)
            channel.basic_ack(delivery.delivery_tag)
