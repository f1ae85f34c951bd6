"""Bytes to frames and back. Nothing here holds broker state."""
