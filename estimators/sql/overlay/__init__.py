"""What earlier statements have created, changed or dropped. Start at `script`."""
