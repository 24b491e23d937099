"""What a recogniser knows, as immutable values, and the answers that follow from it. It touches no file."""
