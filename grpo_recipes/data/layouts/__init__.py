"""Each module here knows where one kind of row keeps its parts, and moves them into the usual columns.

A module has the `COLUMNS` that hint at it, `matches(row)`, and `rewrite(row)`, which gives new cells in place of those
that it reads. All that match are applied in turn, from the highest `PRIORITY` down. One that `REWORDS` the prompt is
passed over for a reward that was written for the prompt as it is.
"""
