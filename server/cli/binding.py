"""`leveret binding`."""

from collections.abc import Callable
from typing import Any

import click

from .client import Api
from .errors import Failure
from .options import json_option, pairs_option, scope_option, vhost_option, with_api
from .output import say, show_table

COLUMNS = {
    "VHOST": "vhost",
    "SOURCE": "source",
    "ROUTING KEY": "routing_key",
    "TO": "destination_type",
    "DESTINATION": "destination",
    "ARGUMENTS": "arguments",
}


@click.group()
def binding() -> None:
    """List, add and delete bindings."""


@binding.command("list")
@click.option("--source", help="Only those from this exchange.")
@click.option("--destination", help="Only those to this queue or exchange.")
@scope_option
@json_option
@with_api
def list_bindings(
    api: Api, source: str | None, destination: str | None, scope: tuple[str, ...], as_json: bool
) -> None:
    """List bindings, apart from those that every queue has to the default exchange."""
    rows = [
        row
        for row in api.get("bindings", *scope)
        if row["source"]
        and source in (None, row["source"])
        and destination in (None, row["destination"])
    ]
    show_table(rows, COLUMNS, as_json)


def _one_binding(command: Callable[..., None]) -> Callable[..., None]:
    decorators = [
        click.argument("source"),
        click.argument("destination"),
        click.argument("routing_key", default=""),
        click.option(
            "--to-exchange", is_flag=True, help="DESTINATION is an exchange, not a queue."
        ),
        pairs_option("--argument", "-a", "arguments", help="Such as x-match=any."),
        vhost_option,
        with_api,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def _path(vhost: str, source: str, destination: str, to_exchange: bool) -> tuple[str, ...]:
    return "bindings", vhost, "e", source, "e" if to_exchange else "q", destination


@binding.command()
@_one_binding
def add(api: Api, routing_key: str, arguments: dict[str, Any], **ends: Any) -> None:
    """Bind the queue DESTINATION to the exchange SOURCE."""
    api.post(*_path(**ends), body={"routing_key": routing_key, "arguments": arguments})
    say(f"Bound '{ends['destination']}' to '{ends['source']}'.")


@binding.command()
@_one_binding
def delete(api: Api, routing_key: str, arguments: dict[str, Any], **ends: Any) -> None:
    """Delete the binding that `add` would make of the same words."""
    matches = [
        row
        for row in api.get(*_path(**ends))
        if row["routing_key"] == routing_key and (row["arguments"] or {}) == arguments
    ]
    if not matches:
        raise Failure("no binding has that routing key and those arguments")
    for row in matches:
        api.delete(*_path(**ends), row["properties_key"])
    say(f"Unbound '{ends['destination']}' from '{ends['source']}'.")
