"""A wallet that Console manages."""
