"""The whole stack on one machine: a local AWS, provider simulators, and the demo."""
