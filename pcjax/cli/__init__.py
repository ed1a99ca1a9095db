"""A module for each command: from flags to one call. Results go to stdout, and all else to stderr.

A command has `FLAGS`, and `run(flags, paths)`, which returns the exit status. It imports what is
slow to load only when it runs.
"""
