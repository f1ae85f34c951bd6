"""The broker's settings. `sources.load` gathers them from flags, variables and files."""

from .table import Settings
from .values import SettingsError

__all__ = ["Settings", "SettingsError"]
