"""Functions of a campaign or an event: history, the brief, analysis, console lines. No I/O."""
