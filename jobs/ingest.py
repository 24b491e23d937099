"""Turn images into a store. The same as `pcoc ingest`."""

from pipeline.cli import main

if __name__ == "__main__":
    main("ingest")
