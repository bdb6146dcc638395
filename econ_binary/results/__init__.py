"""What ``fit()`` returns: immutable objects whose methods delegate."""
