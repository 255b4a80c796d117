"""The scheduled passes. Each reads, decides and stores."""
