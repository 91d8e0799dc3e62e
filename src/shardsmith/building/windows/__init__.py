"""Joins cues and clips into windows: planned when rows are selected, and cut when they are built."""
