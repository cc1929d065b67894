"""The release, which provenance records."""

__version__ = "0.2.0"
