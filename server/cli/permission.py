"""`leveret permission`."""

import click

from .client import Api
from .options import json_option, scope_option, vhost_option, with_api
from .output import say, show_table

EVERYTHING = ".*"
COLUMNS = {
    "VHOST": "vhost",
    "USER": "user",
    "TOPIC EXCHANGE": "exchange",
    "CONFIGURE": "configure",
    "WRITE": "write",
    "READ": "read",
}


@click.group()
def permission() -> None:
    """Say what a user may do in a virtual host."""


@permission.command("list")
@scope_option
@json_option
@with_api
def list_permissions(api: Api, scope: tuple[str, ...], as_json: bool) -> None:
    """List permissions, and then topic permissions."""
    under = ("vhosts", *scope) if scope else ()
    rows = api.get(*under, "permissions") + api.get(*under, "topic-permissions")
    show_table(rows, COLUMNS, as_json)


@permission.command("set")
@click.argument("name", metavar="USER")
@click.option("--configure", metavar="REGEX", help="What they may declare and delete.")
@click.option("--write", metavar="REGEX", help="What they may publish to.")
@click.option("--read", metavar="REGEX", help="What they may consume from.")
@click.option("--all", "everything", is_flag=True, help="Allow all that no pattern is given for.")
@click.option("--topic", metavar="EXCHANGE", help="Match routing keys on this exchange instead.")
@vhost_option
@with_api
def set_permission(
    api: Api, name: str, everything: bool, topic: str | None, vhost: str, **given: str | None
) -> None:
    """Replace a user's permissions. What has no pattern is denied, unless --all is given."""
    if not everything and all(pattern is None for pattern in given.values()):
        raise click.UsageError("give --all, or any of --configure, --write and --read")
    # In a topic permission the empty pattern would match every key.
    rest = EVERYTHING if everything else "^$"
    patterns = {key: rest if pattern is None else pattern for key, pattern in given.items()}
    if topic is None:
        api.put("permissions", vhost, name, body=patterns)
    elif given["configure"] is not None:
        raise click.UsageError("a topic permission has only --write and --read")
    else:
        body = {"exchange": topic, "write": patterns["write"], "read": patterns["read"]}
        api.put("topic-permissions", vhost, name, body=body)
    say(f"Set the permissions of '{name}' in '{vhost}'.")


@permission.command()
@click.argument("name", metavar="USER")
@click.option("--topic", metavar="EXCHANGE", help="Only lift the rule for this exchange's keys.")
@vhost_option
@with_api
def delete(api: Api, name: str, topic: str | None, vhost: str) -> None:
    """Take away a user's access to a virtual host."""
    if topic is None:
        api.delete("permissions", vhost, name)
    else:
        api.delete("topic-permissions", vhost, name, topic)
    say(f"Deleted the permission of '{name}' in '{vhost}'.")
