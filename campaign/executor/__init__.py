"""Asks the model what is next, runs that step, and has the store record its event."""
