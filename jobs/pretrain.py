"""Pre-train an encoder. The same as `pcoc pretrain`."""

from pipeline.cli import main

if __name__ == "__main__":
    main("pretrain")
