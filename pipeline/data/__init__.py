"""Source readers, the Parquet store and episodes. Only `warp` imports torch."""
