"""Two refs, side by side."""
