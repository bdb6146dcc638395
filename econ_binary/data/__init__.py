"""Data frames and their columns, as users keep them."""
