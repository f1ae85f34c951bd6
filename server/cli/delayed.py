"""`leveret delayed`."""

from collections.abc import Callable
from typing import Any

import click

from .client import Api
from .messages import count_option, duration, filter_options, offset_option, show_messages
from .options import confirm, json_option, scope_option, vhost_option, with_api, yes_option
from .output import counted, say, show_table

COUNT_COLUMNS = {
    "VHOST": "vhost",
    "EXCHANGE": "exchange",
    "WAITING": "messages",
    "BYTES": "message_bytes",
    "NEXT DUE": "next_due",
}
COLUMNS: dict[str, Callable[[Any], object]] = {
    "NUMBER": lambda message: str(message["id"]),
    "DUE": lambda message: message["due"],
    "IN": lambda message: duration(message["due_in_ms"]),
    "ROUTING KEY": lambda message: message["routing_key"],
}


@click.group()
def delayed() -> None:
    """Count, list and cancel the messages in x-delayed-message exchanges."""


@delayed.command()
@scope_option
@json_option
@with_api
def count(api: Api, scope: tuple[str, ...], as_json: bool) -> None:
    """Count the messages that wait in each exchange."""
    show_table(api.get("delayed", *scope), COUNT_COLUMNS, as_json)


@delayed.command("list")
@click.argument("exchange")
@count_option
@offset_option
@filter_options
@vhost_option
@json_option
@with_api
def list_delayed(
    api: Api, exchange: str, filters: dict[str, str], vhost: str, as_json: bool, **page: int
) -> None:
    """List an exchange's waiting messages, soonest first."""
    show_messages(api.get("delayed", vhost, exchange, **page, **filters), COLUMNS, as_json)


@delayed.command()
@click.argument("exchange")
@click.argument("numbers", nargs=-1, type=int)
@click.option("--all", "everything", is_flag=True, help="Cancel all that wait.")
@filter_options
@vhost_option
@yes_option
@with_api
def cancel(
    api: Api,
    exchange: str,
    numbers: tuple[int, ...],
    everything: bool,
    filters: dict[str, str],
    vhost: str,
    yes: bool,
) -> None:
    """Discard waiting messages, by the NUMBERS that list shows or by a filter."""
    if bool(numbers) + bool(filters) + everything != 1:
        raise click.UsageError("give NUMBERS, a filter or --all")
    if numbers:
        for number in dict.fromkeys(numbers):
            api.delete("delayed", vhost, exchange, str(number))
            say(f"Cancelled message {number}.")
        return
    if everything:
        waiting = api.get("exchanges", vhost, exchange).get("messages_delayed", 0)
        confirm(f"Discard {counted(waiting, 'message')} from exchange '{exchange}'?", yes)
    answer = api.delete("delayed", vhost, exchange, all=everything, **filters)
    say(f"Cancelled {counted(answer['cancelled'], 'message')}.")
