"""The hub over streamable HTTP."""
