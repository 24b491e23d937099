"""The recogniser that users hold. `api` is the way in, and `index` the part of it that needs no model."""
