"""What a campaign is, and the rules of its life. No I/O. Start at `table`."""
