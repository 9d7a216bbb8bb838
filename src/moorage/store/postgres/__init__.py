"""Internal. The store that several machines share. Only this package imports asyncpg."""
