"""The law of a tag sequence, and every query on it."""

from .chain import Chain

__all__ = ["Chain"]
