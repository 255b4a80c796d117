"""The commands that act on a stack with its deployer's AWS credentials."""
