"""One thread: its log, its viewers, and the engine that runs its turns."""
