"""Users' tables, read and written in batches. Only `layout` can be imported without Arrow."""
