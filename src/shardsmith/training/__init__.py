"""Training side: sources mixed by weight, exactly resumable."""
