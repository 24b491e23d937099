"""Predict on very many images with Ray Data. The same as `pcoc predict-bulk`."""

from pipeline.cli import main

if __name__ == "__main__":
    main("predict-bulk")
