"""One estimate: pin, lend a tree, call in a child, validate, discard. Internal.

Start at `core.Engine.call`. Every entry point is a thin caller of it.
"""
