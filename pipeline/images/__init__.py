"""Decoding and framing of image files, and the copies that a recogniser keeps."""
