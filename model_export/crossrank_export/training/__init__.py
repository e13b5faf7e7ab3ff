"""Fitting embeddings and a tower to spooled rows."""
