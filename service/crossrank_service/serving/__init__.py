"""Answering requests from the version in service. Nothing here knows HTTP."""
