"""A click log to encoded rows: sample it, infer its columns, split it, fit features, spool it."""
