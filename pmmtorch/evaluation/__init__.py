"""Scores for predicted tags, agreement between taggers, and the HTML report."""
