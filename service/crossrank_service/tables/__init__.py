"""Users' tables, read and written in batches. Only `layout` and `cells` can do without Arrow."""
