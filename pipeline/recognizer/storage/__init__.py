"""A recogniser's folder. docs/formats.md describes it."""
