"""Fail unless a wheel is compiled, and holds every file that git has under the four parts."""

import subprocess
import sys
from zipfile import ZipFile

PARTS = ["protocol", "storage", "routing", "server"]

packed = set(ZipFile(sys.argv[1]).namelist())
tracked = subprocess.check_output(["git", "ls-files", *PARTS], text=True).splitlines()
if missing := [path for path in tracked if f"leveret/{path}" not in packed]:
    sys.exit(f"the wheel lacks {', '.join(missing)}")
if not any(name.startswith("leveret/core__mypyc.") for name in packed):
    sys.exit("the wheel is not compiled")
