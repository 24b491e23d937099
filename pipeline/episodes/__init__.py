"""Training episodes, and their augmentation."""
