"""Seeded fuzzing of the parsers. See harness.py."""
