import pytest

pytest.register_assert_rewrite("tests.wire.helpers")


@pytest.fixture
def other(harness):
    """A channel on a second connection."""
    return harness.channel()


@pytest.fixture
def dlx(channel):
    """The options of a queue that dead-letters through the exchange `dlx` to the queue `dead`."""
    channel.declare_exchange("dlx", "fanout")
    channel.declare("dead")
    channel.bind("dead", "dlx")
    return {"dead_letter_exchange": "dlx"}
