"""Side tables: reading one, encoding it for a model version, and sharing it between workers."""
