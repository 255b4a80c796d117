"""The promises, as checks against the simulators."""
