"""Sending a message, with the images and skills that it names."""
