"""The append-only log. Nothing here knows what an exchange does."""
