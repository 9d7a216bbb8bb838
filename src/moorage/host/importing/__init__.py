"""Making threads of the conversations that Codex and Claude Code have saved. Their files are only ever read."""
