"""What a migration copies and moves, and what it has to leave."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ..errors import Failure

IN_A_VHOST = (
    "permissions",
    "topic_permissions",
    "parameters",
    "policies",
    "exchanges",
    "queues",
    "bindings",
)
KINDS = ("users", "vhosts", *IN_A_VHOST)


@dataclass
class Move:
    """One queue of the old broker, and how far it has got."""

    vhost: str
    name: str
    auto_delete: bool
    moved: int = 0
    left: int = 0
    problem: str | None = None


def choose_definitions(everything: Any, vhosts: Collection[str]) -> dict[str, Any]:
    """All of them, or those of some virtual hosts and of the users who have access to these."""
    chosen = {kind: everything.get(kind, []) for kind in KINDS}
    if not vhosts:
        return chosen
    chosen["vhosts"] = [row for row in chosen["vhosts"] if row["name"] in vhosts]
    if unknown := set(vhosts) - {row["name"] for row in chosen["vhosts"]}:
        raise Failure(f"the old broker has no virtual host '{min(unknown)}'")
    for kind in IN_A_VHOST:
        chosen[kind] = [row for row in chosen[kind] if row["vhost"] in vhosts]
    users = {row["user"] for row in chosen["permissions"] + chosen["topic_permissions"]}
    chosen["users"] = [row for row in chosen["users"] if row["name"] in users]
    return chosen


def keep_own_login(definitions: dict[str, Any], user: str) -> list[str]:
    """The old broker's password or tags for `user` would lock the migration out halfway."""
    others = [row for row in definitions["users"] if row["name"] != user]
    if len(others) == len(definitions["users"]):
        return []
    definitions["users"] = others
    return [f"user '{user}' is running this migration, and keeps the password and tags it has here"]


def choose_moves(queues: list[Any], vhosts: Collection[str]) -> tuple[list[Move], list[str]]:
    """The queues whose messages can move, and notes on those that need a person's attention."""
    moves, notes = [], []
    for queue in queues:
        if vhosts and queue["vhost"] not in vhosts:
            continue
        label = f"queue '{queue['name']}' in '{queue['vhost']}'"
        if queue.get("exclusive") or queue["name"].startswith("amq."):
            if queue.get("messages"):
                notes.append(f"{label} is exclusive or server-named: its messages stay")
        elif queue.get("type") == "stream":
            notes.append(f"{label} is a stream: its messages stay")
        else:
            moves.append(Move(queue["vhost"], queue["name"], queue["auto_delete"]))
            if queue.get("consumers"):
                notes.append(f"{label} has consumers: what they hold or take stays with them")
    return moves, notes


def hidden_messages(definitions: dict[str, Any]) -> list[str]:
    return [
        f"exchange '{row['name']}' in '{row['vhost']}' may hold delayed messages, which can't be "
        "read: migrate again once they are due"
        for row in definitions["exchanges"]
        if row["type"] == "x-delayed-message"
    ]
