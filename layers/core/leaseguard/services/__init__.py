"""AWS services and other outside systems, each behind a few plain calls."""
