"""The tests' usual broker, on a fake disk."""

from pathlib import Path

from leveret.storage.log import Sizes
from tests.simulation.disk import FakeDisk
from tests.support.harness import Harness

SMALL = Sizes(segment_bytes=4096, reserve_bytes=2048)


class FakeDiskHarness(Harness):
    def __init__(self, disk=None, sizes=SMALL, **settings):
        self.disk = disk or FakeDisk()
        super().__init__(Path("/data"), sizes, **{"memory_watermark_bytes": 1 << 40, **settings})

    def open_root(self):
        return self.disk.root()

    def kill(self):
        self.disk.crash()
        self.broker = None

    def lose_power_and_restart(self):
        self.kill()
        self.disk.lose_power()
        self.start()
