"""The HTTP service and the review page. It imports neither Ray nor MLflow."""
