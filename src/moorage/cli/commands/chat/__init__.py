"""`moorage chat`: a conversation with the agent in this terminal."""
