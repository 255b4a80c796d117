"""The seeded fault simulation. docs/internals/promises.md states its checks."""
