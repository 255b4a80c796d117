"""Short use cases: read, ask the rules, commit, act."""
