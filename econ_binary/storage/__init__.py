"""Saving a result as JSON, and opening it again without running any code of the file's."""
