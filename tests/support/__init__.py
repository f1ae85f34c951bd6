"""A whole broker on a fake clock, and a client that talks to it with no socket."""
