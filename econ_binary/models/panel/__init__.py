"""Models for rows that come in groups."""
