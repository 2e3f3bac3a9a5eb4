"""Finding, decoding and describing photo files."""
