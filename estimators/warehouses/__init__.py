"""Each engine knows how to connect, and how to price one statement."""
