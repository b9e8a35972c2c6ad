"""Module, its containers, and what the layers' constructors share."""
