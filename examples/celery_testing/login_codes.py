"""The application under test: it sends login codes, which are worthless after ten minutes."""

from celery import Celery, shared_task
from kombu import Queue

CODE_LIFETIME_S = 600

outbox = []


def create_app(broker_url):
    app = Celery("login_codes", broker=broker_url, backend="rpc://")
    app.conf.broker_transport_options = {"confirm_publish": True}
    too_late = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "too_late"}
    app.conf.task_queues = [Queue("codes", queue_arguments=too_late)]
    app.conf.task_default_queue = "codes"
    with app.connection_for_write() as connection:
        Queue("too_late").declare(channel=connection.default_channel)
    return app


@shared_task(expires=CODE_LIFETIME_S)
def send_code(phone, code):
    outbox.append((phone, f"Your code is {code}"))
    return "sent"
