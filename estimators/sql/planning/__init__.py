"""Pricing a statement as if the overlay were real. Start at `items`, then `rewriting`."""
