"""Answers as self-contained HTML, for a browser or a notebook. Nothing here needs a plotting library."""
