"""Online ranking: the table reader, the encoder, the bundle format and the server."""
