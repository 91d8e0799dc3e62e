"""A built dataset: its manifest, card, index and statistics, and how it is read and verified."""
