"""Meta-train L-PCOC or I-PCOC. The same as `pcoc meta-train`."""

from pipeline.cli import main

if __name__ == "__main__":
    main("meta-train")
