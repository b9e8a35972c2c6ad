"""The released interface, and what keeps it whole."""
