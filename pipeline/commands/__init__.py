"""Each command parses, calls the recogniser, and prints. `table` lists them all."""
