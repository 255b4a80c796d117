"""A provider unlike the real ones, written as a new one would be."""
