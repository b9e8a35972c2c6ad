"""Progress, and the rows of the history, for people and for other programs."""
