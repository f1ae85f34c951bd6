"""`leveret policy`."""

from typing import Any

import click

from .client import Api
from .options import json_option, pairs_argument, scope_option, vhost_option, with_api
from .output import say, show_table

TARGETS = ["all", "queues", "classic_queues", "quorum_queues", "exchanges"]
COLUMNS = {
    "VHOST": "vhost",
    "NAME": "name",
    "PATTERN": "pattern",
    "APPLY TO": "apply-to",
    "PRIORITY": "priority",
    "DEFINITION": "definition",
}

operator_option = click.option(
    "--operator",
    "kind",
    is_flag=True,
    callback=lambda _context, _option, operator: "operator-policies" if operator else "policies",
    help="Operator policies, whose limits a client can't raise.",
)


@click.group()
def policy() -> None:
    """Give arguments to every queue or exchange whose name matches."""


@policy.command("list")
@operator_option
@scope_option
@json_option
@with_api
def list_policies(api: Api, kind: str, scope: tuple[str, ...], as_json: bool) -> None:
    """List policies."""
    show_table(api.get(kind, *scope), COLUMNS, as_json)


@policy.command("set")
@click.argument("name")
@click.argument("pattern")
@pairs_argument("definition")
@click.option("--apply-to", type=click.Choice(TARGETS), help="[default: all that it can]")
@click.option("--priority", default=0, help="Of the policies that match, the highest applies.")
@operator_option
@vhost_option
@with_api
def set_policy(
    api: Api, name: str, apply_to: str | None, kind: str, vhost: str, **body: Any
) -> None:
    """Create or replace a policy, as in: set short '^jobs' max-length=1000."""
    body["apply-to"] = apply_to or ("all" if kind == "policies" else "queues")
    api.put(kind, vhost, name, body=body)
    say(f"Set policy '{name}'.")


@policy.command()
@click.argument("name")
@operator_option
@vhost_option
@with_api
def delete(api: Api, name: str, kind: str, vhost: str) -> None:
    """Delete a policy."""
    api.delete(kind, vhost, name)
    say(f"Deleted policy '{name}'.")
