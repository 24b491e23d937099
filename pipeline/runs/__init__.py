"""What jobs share: their inputs, their folders and their MLflow runs."""
