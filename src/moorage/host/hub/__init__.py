"""The pool, as other agents use it through the hub."""
