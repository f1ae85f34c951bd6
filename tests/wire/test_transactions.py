import pytest
from pamqp.commands import Basic, Tx

from tests.wire.helpers import both_types, bound, contents, filled, holding, put, refused, shares


@pytest.fixture
def channel(channel):
    channel.select_transactions()
    return channel


def hold(channel, letters, **options):
    filled(channel, letters, **options)
    channel.commit()
    channel.fetch("q", no_ack=False)


@pytest.mark.parametrize("kind", [Tx.Commit, Tx.Rollback])
def test_it_must_be_selected(other, kind):
    with refused(other, 406, "channel is not transactional"):
        other.call(kind)


def test_it_excludes_confirms(channel, other):
    with refused(channel, 406, "cannot switch from tx to confirm mode"):
        channel.select_confirms()
    other.select_confirms()
    with refused(other, 406, "cannot switch from confirm to tx mode"):
        other.select_transactions()


@both_types
def test_only_committed_publishes_count(channel, other, kind):
    filled(channel, "a", **kind)
    channel.rollback()
    put(channel, "q", "bc")
    channel.select_transactions()
    assert other.depth("q") == 0
    channel.commit()
    channel.commit()
    put(channel, "q", "d")
    channel.close()
    assert contents(other, "q") == "bc"


def test_only_committed_settlements_count(channel, other, dlx):
    hold(channel, "abcd", **dlx)
    channel.ack(1)
    channel.nack(2)
    channel.reject(3, requeue=False)
    assert (other.depth("q"), other.depth("dead")) == (0, 0)
    channel.commit()
    assert (contents(other, "q"), contents(other, "dead")) == ("b*", "c")
    channel.ack(4)
    channel.close()
    assert contents(other, "q") == "d*"


def test_a_rollback_makes_tags_outstanding_again(channel, other):
    hold(channel, "abc")
    channel.ack(3, multiple=True)
    channel.rollback()
    assert other.depth("q") == 0
    channel.ack(2, multiple=True)
    channel.commit()
    channel.close()
    assert contents(other, "q") == "c*"


def test_a_tag_settled_twice_fails_at_once(channel, other):
    hold(channel, "ab")
    channel.ack(1)
    with refused(channel, 406, "unknown delivery tag 1"):
        channel.ack(1)
    assert contents(other, "q") == "a*b*"


def test_recover_leaves_pending_settlements_alone(channel, other):
    hold(channel, "ab")
    channel.ack(1)
    channel.recover()
    assert contents(other, "q") == "b*"


def test_a_pending_ack_keeps_its_prefetch_slot(channel, other):
    filled(other, "ab")
    channel.qos(1)
    channel.consume("q", "c")
    channel.ack(1)
    assert shares(channel) == {"c": "a"}
    channel.commit()
    assert shares(channel) == {"c": "b"}


def test_returns_come_at_the_commit(channel):
    put(channel, "missing", "a", mandatory=True)
    channel.rollback()
    put(channel, "missing", "b", mandatory=True)
    assert channel.returns() == []
    channel.commit()
    assert channel.log[-2:] == [Basic.Return, Tx.CommitOk]
    assert [message.body for message in channel.returns()] == [b"b"]


def test_routing_happens_at_the_publish(channel):
    bound(channel, "early", "amq.direct")
    bound(channel, "deleted", "amq.direct")
    channel.publish("amq.direct", "")
    channel.unbind("early", "amq.direct")
    channel.delete("deleted")
    bound(channel, "late", "amq.direct")
    channel.commit()
    assert (channel.depth("early"), channel.depth("late")) == (1, 0)
    with refused(channel, 404):
        channel.publish("missing", "")


def test_time_to_live_starts_at_the_commit(harness, channel):
    filled(channel, "a", message_ttl=100)
    harness.advance(500)
    channel.commit()
    assert contents(channel, "q") == "a"


def test_a_full_queue_fails_the_commit_and_the_rest_stands(channel, other):
    hold(channel, "a")
    channel.ack(1)
    filled(channel, "bc", "full", max_length=1, overflow="reject-publish")
    put(channel, "q", "d")
    with refused(channel, 406, "partial tx completion"):
        channel.commit()
    assert (contents(other, "full"), contents(other, "q")) == ("b", "d")


def test_commit_ok_waits_for_the_sync(harness, channel):
    channel.declare("q", durable=True)
    put(channel, "q", "a", delivery_mode=2)
    harness.runtime.hold_jobs = True
    assert channel.commit() is None
    harness.runtime.hold_jobs = False
    assert channel.reply().kind is Tx.CommitOk


@pytest.mark.parametrize(("committed", "after"), [(False, [b"a"]), (True, [b"b", b"c"])])
def test_a_kill_leaves_all_or_nothing(harness, other, committed, after):
    holding(other, "a", durable=True, queue_type="quorum")
    other.select_transactions()
    other.ack(1)
    put(other, "q", "bc")
    if committed:
        other.commit()
    harness.restart(kill=True)
    assert harness.channel().drain("q") == after
