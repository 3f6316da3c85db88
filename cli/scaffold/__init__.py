"""What `init` writes: it looks at the project, picks a kind, and fills in the templates."""
