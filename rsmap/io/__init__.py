"""URLs, tables, and publishing files atomically."""
