"""The HTTP edge, and the processes that run it. Follow a request from `connection.py` on."""
