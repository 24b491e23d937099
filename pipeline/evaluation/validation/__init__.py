"""Scores a model while it trains, or while its head is tuned."""
