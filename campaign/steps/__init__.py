"""Build, check, evaluate, judge. Each does one thing, and returns what happened as an event."""
