"""The broker as plain objects. Nothing here touches a socket, the event loop or the clock."""
