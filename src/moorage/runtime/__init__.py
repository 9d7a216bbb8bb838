"""Internal. What all asynchronous code shares: owned tasks, deadlines, back-off, pipes and metrics."""
