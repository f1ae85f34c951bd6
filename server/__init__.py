"""The outside: listeners, connections, users, settings, HTTP and the command line."""
