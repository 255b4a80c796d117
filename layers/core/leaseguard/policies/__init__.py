"""The rules that the owner switched on, and the means to overrule them."""
