"""Scenes: from labelled files to blocks with a label per point."""
