"""Processors, and the media decoders that they share."""
