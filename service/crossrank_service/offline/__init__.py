"""Commands that take whole tables: `score`, `evaluate` and `bench`."""
