"""A recogniser or its answers in forms that other programs read."""
