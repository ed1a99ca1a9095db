"""Pictures. They need no display, and draw users' names as plain text."""
