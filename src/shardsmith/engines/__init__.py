"""Where shards are built: on this machine's cores, or on a cluster."""
