"""A job's paths on disk, and the tar stream that holds them."""
