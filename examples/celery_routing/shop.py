"""A Celery application that uses every type of exchange, every kind of route, and priorities.

celery -A shop worker     # in one terminal
python shop.py            # in another
"""

import os
import re

from celery import Celery
from kombu import Exchange, Queue

app = Celery(
    "shop",
    broker=os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672//"),
    backend="rpc://",
)

orders = Exchange("orders", type="direct")
mail = Exchange("mail", type="topic")
caches = Exchange("caches", type="fanout")
reports = Exchange("reports", type="headers")

app.conf.task_queues = [
    Queue("orders", orders, routing_key="orders", max_priority=10),
    Queue("mail.all", mail, routing_key="mail.#"),
    Queue("mail.audit", mail, routing_key="mail.*.receipt"),
    Queue("cache.web", caches),
    Queue("cache.search", caches),
    Queue("reports.pdf", reports, binding_arguments={"x-match": "all", "format": "pdf"}),
    Queue("reports.csv", reports, binding_arguments={"x-match": "all", "format": "csv"}),
]
app.conf.task_default_queue = "orders"

# A route to an exchange needs a routing key, even where the exchange ignores it: without one,
# Celery sends the task to the default queue.
app.conf.task_routes = [
    [
        ("shop.charge", {"queue": "orders"}),
        ("shop.mail.*", {"exchange": mail, "routing_key": "mail.eu.news"}),
        (re.compile(r"shop\.(flush|warm)_cache"), {"exchange": caches, "routing_key": "all"}),
        ("shop.report", {"exchange": reports, "routing_key": "report"}),
    ]
]

# Priority orders only what still waits in the queue, so a worker should take little ahead.
app.conf.worker_prefetch_multiplier = 1
app.conf.task_acks_late = True
app.conf.broker_transport_options = {"confirm_publish": True}  # Sent means on disk.


def done(outcome):
    print(f"done: {outcome}", flush=True)
    return outcome


@app.task(name="shop.charge")
def charge(order):
    return done(f"charged {order}")


@app.task(name="shop.mail.send")
def send_mail(subject):
    return done(f"mailed {subject}")


@app.task(name="shop.flush_cache")
def flush_cache():
    return done("flushed a cache")


@app.task(name="shop.report", bind=True)
def report(self):
    return done(f"wrote a {self.request.get('format')} report")


def send_tasks():
    # A publisher declares only the queue that a route names, and an exchange with no queue drops
    # what it gets. So declare them all, in case no worker has started yet.
    with app.connection_for_write() as connection:
        for queue in app.conf.task_queues:
            queue(connection.default_channel).declare()
    return [
        charge.apply_async(["an ordinary order"], priority=1),
        charge.apply_async(["an express order"], priority=9),
        send_mail.delay("the news"),  # mail.all
        send_mail.apply_async(["a receipt"], routing_key="mail.eu.receipt"),  # and mail.audit
        flush_cache.delay(),  # cache.web and cache.search
        report.apply_async(headers={"format": "pdf"}),  # reports.pdf
    ]


if __name__ == "__main__":
    results = send_tasks()
    print("sent; waiting for a worker", flush=True)
    for result in results:
        print(result.get(timeout=60))
