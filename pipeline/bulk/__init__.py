"""Bulk predictions: Parquet files with a row an image."""
