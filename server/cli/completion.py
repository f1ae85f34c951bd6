"""`leveret completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

SHELLS: dict[str, type[ShellComplete]] = {
    "bash": BashComplete,
    "fish": FishComplete,
    "zsh": ZshComplete,
}


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands and options.

    \b
    bash, zsh:  eval "$(leveret completion bash)"
    fish:       leveret completion fish | source
    """
    click.echo(
        SHELLS[shell](context.find_root().command, {}, "leveret", "_LEVERET_COMPLETE").source()
    )
