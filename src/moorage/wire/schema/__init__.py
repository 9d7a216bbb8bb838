"""Repairing a tool's input schema for a model."""
