"""Worker processes: a pool that outlives a crash or a hang, its progress bar, and users' scripts in it."""
