"""Exits with 0 if this container's server is ready. The slim image has no curl."""

import os
import sys
from http.client import HTTPConnection  # unlike urllib, it ignores proxy variables

server = HTTPConnection("127.0.0.1", int(os.environ["CROSSRANK_PORT"]), timeout=2)
try:
    server.request("GET", "/readyz")
    status = server.getresponse().status
except OSError as error:
    sys.exit(f"/readyz: {error}")
sys.exit(None if status == 200 else f"/readyz: {status}")
