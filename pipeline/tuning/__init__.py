"""The search space and its trials."""
