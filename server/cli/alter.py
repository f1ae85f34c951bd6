"""`leveret queue alter`."""

from typing import Any

import click

from .client import Api
from .options import pairs_option, parse_pairs, vhost_option, with_api
from .output import say

_LIMITS = {"x-max-length": "messages_ready", "x-max-length-bytes": "message_bytes_ready"}


@click.command()
@click.argument("name")
@click.argument(
    "changes",
    nargs=-1,
    metavar="KEY=VALUE...",
    callback=lambda _context, _argument, pairs: parse_pairs(pairs),
)
@pairs_option("--argument", "-a", "arguments", help="The same as KEY=VALUE, as in declare.")
@vhost_option
@with_api
def alter(
    api: Api, name: str, changes: dict[str, Any], arguments: dict[str, Any], vhost: str
) -> None:
    """Change a queue's arguments in place, keeping its messages.

    Arguments that aren't named stay, and KEY=null removes one. Clients may go on declaring the
    queue with its old arguments. For example: x-max-priority=10 x-message-ttl=null
    """
    changes |= arguments
    if not changes:
        raise click.UsageError("give at least one KEY=VALUE")
    api.patch("queues", vhost, name, body={"arguments": changes})
    say(f"Altered queue '{name}'.")
    for key, value in changes.items():
        if value is not None and not key.startswith("x-"):
            say(f"Warning: '{key}' has no effect; the broker's arguments start with x-.", err=True)
    limits = {key: changes[key] for key in _LIMITS if changes.get(key) is not None}
    queue = api.get("queues", vhost, name) if limits else {}
    for key, limit in limits.items():
        if queue[_LIMITS[key]] > limit:
            say(
                f"Warning: it holds more than {key} allows, so the next publish overflows.",
                err=True,
            )
