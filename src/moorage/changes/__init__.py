"""The record of which files each thread has changed."""
