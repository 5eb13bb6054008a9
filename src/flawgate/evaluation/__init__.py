"""Scores, thresholds and the gate's rule, on boxes alone."""
