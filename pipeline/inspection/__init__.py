"""Finds defects by how far an image's patches lie from those of good parts."""
