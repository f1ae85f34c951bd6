"""Several nodes on one PostgreSQL. Nothing outside imports this unless it is asked to."""
