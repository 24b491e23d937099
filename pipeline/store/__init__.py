"""The Parquet store that jobs read, and ingest, which makes one."""
