"""A trained model to a version: its bundle, the checks on it, and the gate before it goes live."""
