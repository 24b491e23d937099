"""How many images of each class a sample holds, from probabilities and a random check."""
