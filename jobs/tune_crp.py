"""Search the head's values. The same as `pcoc tune-crp`."""

from pipeline.cli import main

if __name__ == "__main__":
    main("tune-crp")
