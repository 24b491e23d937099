"""The commands that run on Ray: training, tuning, evaluation, comparison and bulk prediction."""
