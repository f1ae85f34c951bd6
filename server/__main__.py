"""`python -m leveret.server` is the `leveret` command."""

from .cli import main

main(prog_name="leveret")
