"""Showing things in a terminal, and asking the person there."""
