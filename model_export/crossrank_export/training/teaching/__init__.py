"""Distillation: a blend of unlike models teaches the one network that is served.

On a small log, a network alone trails boosted trees, and a blend of the two beats both. Nothing of
the teachers is served.
"""
