"""A campaign's data, and the rules for how it changes. No I/O. Start at `table`."""
