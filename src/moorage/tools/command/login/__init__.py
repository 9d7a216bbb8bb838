"""Giving commands the variables that the user's terminal has."""
