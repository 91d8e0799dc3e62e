"""Files wherever they lie: paths and URLs, atomic writes, locks, downloads and file formats."""
