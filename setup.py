"""Links the four parts under one package for mypy, and compiles the hot modules into wheels."""

import os
import sys
from pathlib import Path

from setuptools import setup

PARTS = ("protocol", "storage", "routing", "server")
TREE = Path("build/tree")

# What a message passes through. The rest would only slow the build.
HOT: tuple[str, ...] = ()


def link_tree() -> Path:
    """mypy and mypyc take a module's name from its path, so the parts need a `leveret` above."""
    package = TREE / "leveret"
    package.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        if not (package / part).is_symlink():
            (package / part).symlink_to(Path("../../..", part))
    return package


def extensions(package: Path) -> list:
    from mypyc.build import mypycify

    os.environ["MYPYPATH"] = str(TREE)
    paths = sorted(str(path) for pattern in HOT for path in package.glob(pattern))
    flags = ["--config-file=", "--explicit-package-bases", "--follow-imports=silent"]
    modules = mypycify([*flags, *paths], group_name="leveret.core", debug_level="0")
    for module in modules:
        module.optional = True  # Without a C compiler the same source runs uncompiled.
    return modules


package = link_tree()
setup(ext_modules=extensions(package) if "bdist_wheel" in sys.argv else [])
