"""One job, from its admission to its finish."""
