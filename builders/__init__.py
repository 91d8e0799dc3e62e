"""One builder script for each corpus layout. Copy one to make your own."""
