"""Encoders, hub backbones and model files."""
