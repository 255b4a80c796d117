"""Each file here gives some rows of the results."""
