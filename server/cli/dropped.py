"""`leveret dropped`."""

from collections.abc import Callable
from typing import Any

import click

from .client import Api
from .errors import Failure
from .messages import count_option, gist
from .options import json_option, vhost_option, with_api
from .output import counted, say, show_json, show_table

REASONS = ("unroutable", "expired", "overflowed", "rejected", "over-delivered")
_SOURCE = {
    "REASON": "reason",
    "QUEUE": "queue",
    "EXCHANGE": "exchange",
    "ROUTING KEY": "routing_key",
}
COLUMNS = {"ID": "id", "TIME": "time", **_SOURCE, "TASK": "message.celery.task", "CONTENT": "gist"}
SOURCE_COLUMNS = {**_SOURCE, "DROPPED": "count", "KEPT": "kept", "LAST": "time"}


def source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--routing-key", help="Only those with this routing key."),
        click.option("--exchange", "-e", help="Only those published to this exchange."),
        click.option("--queue", "-q", help="Only those that this queue dropped."),
        click.option("--reason", type=click.Choice(REASONS), help="Only for this reason."),
    ):
        command = option(command)
    return command


@click.group()
def dropped() -> None:
    """See and replay the messages that the broker let go of."""


@dropped.command("list")
@count_option
@source_options
@vhost_option
@json_option
@with_api
def list_dropped(api: Api, vhost: str, as_json: bool, **query: Any) -> None:
    """List dropped messages, newest first."""
    rows = api.get("dropped", vhost, **query)
    if not as_json:
        rows = [row | {"id": str(row["id"]), "gist": gist(row["message"])} for row in rows]
    show_table(rows, COLUMNS, as_json)


@dropped.command()
@source_options
@vhost_option
@json_option
@with_api
def sources(api: Api, vhost: str, as_json: bool, **query: Any) -> None:
    """Count drops by reason, queue, exchange and routing key."""
    show_table(api.get("dropped", vhost, "sources", **query), SOURCE_COLUMNS, as_json)


@dropped.command()
@click.argument("ids", nargs=-1, type=int)
@click.option("--all", "everything", is_flag=True, help="Replay all that is in the record.")
@source_options
@click.option("--to", "destination", metavar="QUEUE", help="Put them in this queue instead.")
@vhost_option
@json_option
@with_api
def replay(
    api: Api,
    ids: tuple[int, ...],
    everything: bool,
    destination: str | None,
    vhost: str,
    as_json: bool,
    **filters: str | None,
) -> None:
    """Send dropped messages again: back to their queue, or else through their exchange.

    Exits 1 if any couldn't be sent. Those stay in the record.
    """
    if everything == (bool(ids) or any(value is not None for value in filters.values())):
        raise click.UsageError("give IDS or a filter, or else --all")
    wanted = {"ids": ids or None, "destination": destination, **filters}
    answer = api.post("dropped", vhost, "replay", body=wanted)
    if as_json:
        show_json(answer)
    else:
        say(f"Replayed {counted(answer['replayed'], 'message')}.")
        for failure in answer["failed"]:
            say(f"{failure['id']}: {failure['reason']}", err=True)
    if answer["failed"]:
        raise Failure(f"{counted(len(answer['failed']), 'message')} could not be replayed")
