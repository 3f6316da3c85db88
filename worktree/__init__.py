"""Refs, temporary worktrees, their reuse and removal. Internal."""
