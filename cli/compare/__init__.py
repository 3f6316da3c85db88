"""What `try` makes of its estimates: their items, the gates, and the ways to show both."""
