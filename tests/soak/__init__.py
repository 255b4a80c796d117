"""The seeded fault simulation. docs/promises.md states its checks and their allowances."""
