"""`moorage login`: storing a model provider's API key."""
