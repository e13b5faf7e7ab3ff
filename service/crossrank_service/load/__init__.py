"""`crossrank bench`: load for a running server."""
