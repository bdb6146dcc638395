"""The release's number, which stored files record too."""

__version__ = "0.2.0"
