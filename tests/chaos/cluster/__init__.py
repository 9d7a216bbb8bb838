"""The fault run of a cluster: three nodes on a real Postgres."""
