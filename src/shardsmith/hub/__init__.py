"""Pushing a built dataset to the Hugging Face Hub."""
