"""Readers of the files that corpora are made of, shared by all builders."""
