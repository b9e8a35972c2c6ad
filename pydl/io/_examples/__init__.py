"""Texts with their labels. What is certain is read, and what could mean two things stops with the flag that decides."""
