"""Readers for images as people hold them. Each lists labels cheaply, and reads images later, part by part."""
