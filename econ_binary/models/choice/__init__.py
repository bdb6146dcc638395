"""Choice among alternatives, on long data."""
