"""Sub-agents: threads that another thread's model starts."""
