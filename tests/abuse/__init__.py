"""Wrong input for every public op, layer and optimizer. The right calls come from the table, so a new row is enough.

`python -m abuse.child STAGE [PATTERN]`, with tests/ on the path, runs a stage on the calls whose names match.
"""
