"""`pcoc evaluate`: every method on the same tasks."""
