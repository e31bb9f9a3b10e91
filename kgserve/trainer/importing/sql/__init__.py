"""SQL queries on another database as table sources."""
