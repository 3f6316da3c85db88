"""The types that cross a boundary, and the errors. Internal: import them from `kapso_cost`."""
