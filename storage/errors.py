"""What can be wrong with a data folder."""


class StorageError(Exception):
    """The data can't be used. The text is one line for the operator."""


class Damage(StorageError):
    """Bytes that were once synced are no longer what was written."""

    def __init__(self, path: str, offset: int, problem: str) -> None:
        super().__init__(
            f"{path} is damaged at offset {offset}: {problem}. Restore the data folder from a "
            "backup, or run `leveret repair`, which saves what it can and keeps the originals"
        )
        self.path = path
        self.offset = offset
        self.problem = problem
