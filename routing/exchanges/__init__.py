"""The exchange types, one to a file."""
