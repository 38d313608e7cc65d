"""The one error of this package that is an answer, not a mistake in the input."""


class NoEquivalent(ValueError):
    """No model of the family that was asked for has this posterior. The message says what rules it out."""
