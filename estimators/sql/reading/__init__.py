"""From text to statements: tokens, names, and what kind of statement each is."""
