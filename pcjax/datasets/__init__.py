"""Data sets, and the way from stored examples to a batch."""
