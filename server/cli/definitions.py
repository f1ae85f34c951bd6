"""`leveret definitions`."""

import json
import os
from typing import Any, BinaryIO

import click

from .client import Api
from .errors import Failure, LoginRefused, Refused
from .options import json_option, scope_option, with_api
from .output import say, show_json


@click.group()
def definitions() -> None:
    """Export and import everything but messages, in RabbitMQ's format."""


@definitions.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@scope_option
@with_api
def export(api: Api, file: str, scope: tuple[str, ...]) -> None:
    """Write the definitions to FILE, or to standard output."""
    exported = api.get("definitions", *scope)
    if file == "-":
        show_json(exported)
        return
    try:
        # For the owner's eyes only: it holds password hashes.
        with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
            print(json.dumps(exported, indent=2), file=output)
    except OSError as error:
        raise Failure(f"can't write {file}: {error.strerror}") from None
    say(f"Wrote {file}.")


@definitions.command("import")
@click.argument("file", type=click.File("rb"))
@scope_option
@json_option
@with_api
def import_definitions(api: Api, file: BinaryIO, scope: tuple[str, ...], as_json: bool) -> None:
    """Add the definitions in FILE, or in standard input for -. A mistake changes nothing."""
    name = getattr(file, "name", "<stdin>")
    try:
        report = api.post("definitions", *scope, body=file.read())
    except LoginRefused:
        raise
    except Refused as error:
        raise Failure(f"{name}: {error.message}") from None
    if as_json:
        show_json({"skipped": skipped(report)})
        return
    for line in skipped(report):
        say(f"Skipped: {line}")
    say(f"Imported {name}.")


def skipped(report: Any) -> list[str]:
    """What an import left out. An import that left out nothing has no body."""
    return list(report.get("skipped", [])) if report else []
