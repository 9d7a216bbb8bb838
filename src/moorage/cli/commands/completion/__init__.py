"""`moorage completion`: tab completion for bash, zsh and fish."""
