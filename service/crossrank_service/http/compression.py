"""Request bodies in gzip or deflate."""

import zlib

from ..errors import MalformedError, TooLargeError

ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
_EITHER_HEADER, _MOST_MEMBERS = 32 + zlib.MAX_WBITS, 16


def expanded(body: bytes | bytearray, limit: int) -> bytes:
    """No more than `limit` bytes are ever made. Other threads run meanwhile."""
    parts, room = [], limit + 1
    for _ in range(_MOST_MEMBERS):  # gzip files may be joined end to end
        stream = zlib.decompressobj(_EITHER_HEADER)
        try:
            parts.append(stream.decompress(body, room))
        except zlib.error:
            break
        if not (room := room - len(parts[-1])):
            raise TooLargeError(f"expanded, the body is over the limit of {limit:,} bytes")
        if not stream.eof:
            break
        if not (body := stream.unused_data):
            return b"".join(parts)
    raise MalformedError("the body is not whole gzip or deflate data, as Content-Encoding says")
