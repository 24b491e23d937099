"""The steps of `tune-crp`: one search, and what it needs for each of the two heads."""
