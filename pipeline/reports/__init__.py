"""Results as tables, pages, plots and exports."""
