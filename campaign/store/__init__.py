"""The `.kapso/` folder: its lock, its formats, and reading and writing them."""
