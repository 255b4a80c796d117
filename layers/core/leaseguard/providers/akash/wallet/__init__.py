"""The stack's own key, which acts for an owner's wallet under its grants."""
