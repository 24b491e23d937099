"""A job's folder, and its record in MLflow."""
