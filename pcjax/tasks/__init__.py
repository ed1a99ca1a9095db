"""A module for each task. Its `TASK` is a subclass of `model.Model`, which says what it must do."""
