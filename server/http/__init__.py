"""The management API and metrics. Importing this package doesn't import aiohttp."""

from .service import HttpService

__all__ = ["HttpService"]
