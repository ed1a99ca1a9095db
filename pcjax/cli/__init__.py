"""A module for each command: from flags to one call."""
