"""Protocols, methods, metrics and plots, all on embeddings computed once."""
