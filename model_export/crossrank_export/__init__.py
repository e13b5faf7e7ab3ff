"""Offline training: from a click log to a bundle."""
