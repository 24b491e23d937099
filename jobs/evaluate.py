"""Compare a model with the baselines. The same as `pcoc evaluate`."""

from pipeline.cli import main

if __name__ == "__main__":
    main("evaluate")
