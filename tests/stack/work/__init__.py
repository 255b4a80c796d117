"""Stories of work that is not happening, of policies, and of a quiet inbox."""
