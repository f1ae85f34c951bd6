"""Testing a Celery task through a real broker: pytest examples/celery_testing

Installing Leveret is all it takes to have the `leveret_broker` fixture.
"""

import pytest
from celery.contrib.testing.worker import start_worker
from login_codes import create_app, outbox, send_code


@pytest.fixture
def app(leveret_broker):
    with create_app(leveret_broker.url) as app:
        yield app


def waiting(app, queue):
    with app.connection_for_read() as connection:
        return connection.default_channel.queue_declare(queue, passive=True).message_count


def test_a_worker_sends_the_code(app):
    # An idle worker sleeps for 10 s before it sees that it should stop, unless a timer wakes it.
    wakeful = {"without_heartbeat": False, "heartbeat_interval": 0.1}
    with start_worker(app, perform_ping_check=False, **wakeful):
        assert send_code.delay("555-0100", 4711).get(timeout=30) == "sent"

    assert outbox[-1] == ("555-0100", "Your code is 4711")


def test_a_code_that_no_worker_takes_in_time_is_set_aside(app, leveret_broker):
    send_code.delay("555-0100", 4711)

    leveret_broker.clock.advance(9 * 60)
    assert (waiting(app, "codes"), waiting(app, "too_late")) == (1, 0)

    leveret_broker.clock.advance(60)
    assert (waiting(app, "codes"), waiting(app, "too_late")) == (0, 1)
