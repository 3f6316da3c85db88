"""One estimate: resolve the ref, check it out, call in a child, validate, clean up. Internal.

Start at `core.Engine.call`. Every entry point is a thin caller of it.
"""
