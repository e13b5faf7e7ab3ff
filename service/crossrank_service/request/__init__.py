"""A ranking request, from its JSON or Python form to keys, and its answer. No HTTP here."""
