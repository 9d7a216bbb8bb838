"""A thread's own checkout and branch. `layout` explains how the parts fit together."""
