"""`leveret user recover`: the way back in, for whoever can write to the data folder."""

import asyncio
import os

import click

from ..settings import Settings, SettingsError
from ..settings.sources import load
from .errors import Failure
from .output import say
from .user import read_new_password

ADMINISTRATOR = "administrator"


@click.command()
@click.argument("name")
@click.option("--data-dir", metavar="PATH", help="As for `leveret serve`.")
@click.option("--config", metavar="PATH", help="As for `leveret serve`.")
def recover(name: str, **flags: str | None) -> None:
    """Make NAME an administrator with a new password, while the broker is stopped.

    The password is asked for, or read from standard input.
    """
    from ...storage.data_folder import FORMAT_FILE
    from ...storage.errors import StorageError

    try:
        settings, _warnings = load({key: text for key, text in flags.items() if text}, os.environ)
        folder = settings.data_dir
        if not (folder / FORMAT_FILE).exists():
            raise Failure(f"{folder} holds no Leveret data; see --data-dir")
        # Files that another user made would keep the broker from starting.
        if (owner := (folder / FORMAT_FILE).stat().st_uid) != os.geteuid():
            raise Failure(f"run this as the user who owns {folder}, uid {owner}")
        asyncio.run(_make_administrator(settings, name, read_new_password()))
    except (SettingsError, StorageError, OSError, ValueError) as error:
        raise Failure(str(error)) from None
    say(f"'{name}' is an administrator with the new password. Start the broker.")


async def _make_administrator(settings: Settings, name: str, password: str) -> None:
    from ..access import Permission
    from ..broker import Broker
    from ..runtime import LoopRuntime

    broker = Broker(settings, LoopRuntime(asyncio.get_running_loop()))
    try:
        with broker.turns:
            users = broker.users
            tags = known.tags if (known := users.get(name)) else ()
            users.put(users.with_password(name, password, [*dict.fromkeys([*tags, ADMINISTRATOR])]))
            for vhost in broker.vhosts:
                users.set_permission(name, vhost, Permission(".*", ".*", ".*"))
    finally:
        broker.close()
