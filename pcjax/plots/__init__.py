"""Pictures. They need no display, and draw users' names as plain text."""

from pcjax.plots.run import filters, run_figures

__all__ = ["filters", "run_figures"]
