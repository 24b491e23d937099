"""Readers of whatever users name. `dispatch.open_source` chooses among them."""
