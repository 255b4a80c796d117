"""The steps that Step Functions runs."""
