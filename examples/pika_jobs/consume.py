"""Print jobs until Ctrl-C: python consume.py

pika.Connection calls back on a worker thread, so slow work doesn't hold up heartbeats.
"""

import contextlib
import os
import threading

import pika

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")


def work(channel, delivery, properties, body):
    print(body.decode(), flush=True)
    channel.basic_ack(delivery.delivery_tag)  # Until now, a crash would have requeued the job.


closed = threading.Event()
parameters = pika.URLParameters(URL)
with pika.Connection(parameters, on_close_callback=lambda *_: closed.set()) as connection:
    channel = connection.channel()
    channel.queue_declare("jobs", durable=True)
    channel.basic_qos(prefetch_count=10)
    with contextlib.suppress(KeyboardInterrupt):
        channel.basic_consume("jobs", work)
        closed.wait()
