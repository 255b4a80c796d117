"""A tar as chunks that are stored once each, in packs. See docs/internals/agent-protocol.md."""
