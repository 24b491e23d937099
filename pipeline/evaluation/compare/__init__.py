"""`pcoc compare`: cross-validation on a recogniser's own images."""
