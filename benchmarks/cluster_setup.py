"""A PostgreSQL with a synchronous replica, and nodes on it, all on loopback and in one folder."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from wire import Peer

from leveret.server.cli.client import Api

START_LIMIT_S = 60
# PostgreSQL refuses to run as root.
AS_OWNER = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _run(program: str, *arguments: object) -> str:
    """Debian keeps the server's programs off the path."""
    path = os.pathsep.join(
        [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), *os.get_exec_path()]
    )
    if (found := shutil.which(program, path=path)) is None:
        sys.exit(f"this benchmark needs PostgreSQL, whose {program} is not installed")
    command = [found, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **AS_OWNER).stdout


@contextmanager
def _postgres(data: Path, port: int) -> Iterator[None]:
    flags = f"-p {port} --listen_addresses=127.0.0.1 --unix_socket_directories="
    _run("pg_ctl", "start", "-D", data, "-o", flags, "-l", data.with_suffix(".log"))
    try:
        yield
    finally:
        _run("pg_ctl", "stop", "-D", data, "--mode=immediate")


class Node:
    def __init__(self, database: str, data: Path) -> None:
        self._port, http_port = _free_port(), _free_port()
        self.api = Api(f"http://127.0.0.1:{http_port}", "guest", "guest")
        command = [sys.executable, "-m", "leveret.server", "serve", "--log-level=error"]
        command += [f"--port={self._port}", f"--http-port={http_port}", f"--data-dir={data}"]
        self.process = subprocess.Popen(
            [*command, f"--cluster={database}"], stdout=subprocess.DEVNULL
        )

    def url(self, vhost: str = "/") -> str:
        return f"amqp://127.0.0.1:{self._port}/{quote(vhost, safe='')}"

    def connect(self, vhost: str = "/") -> Peer:
        """Tries until the virtual host is served."""
        deadline = time.monotonic() + START_LIMIT_S
        while True:
            try:
                return Peer(self.url(vhost))
            except ConnectionError:
                if time.monotonic() > deadline or self.process.poll() is not None:
                    raise
                time.sleep(0.005)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster(ExitStack):
    """PostgreSQL has its default settings, but for the replica."""

    def __enter__(self) -> "Cluster":
        with ExitStack() as stack:
            self._home = home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if AS_OWNER:
                shutil.chown(home, AS_OWNER["user"])
            port = _free_port()
            self.database = f"postgresql://leveret@127.0.0.1:{port}/postgres"
            _run("initdb", "--no-sync", "--auth=trust", "--username=leveret", home / "primary")
            stack.enter_context(_postgres(home / "primary", port))
            _run("pg_basebackup", "-d", self.database, "-D", home / "replica", "-R", "-c", "fast")
            stack.enter_context(_postgres(home / "replica", _free_port()))
            self.ask("alter system set synchronous_standby_names = '*'")
            self.ask("select pg_reload_conf()")
            self.push(stack.pop_all())
        return self

    def ask(self, query: str) -> str:
        return _run("psql", "-XAt", "-d", self.database, "-c", query).strip()

    def start(self) -> Node:
        """A node with an empty disk. The first is given the default virtual host."""
        node = Node(self.database, Path(tempfile.mkdtemp(dir=self._home)))
        self.callback(node.kill)
        node.connect().close()
        return node
