"""The page of `shardsmith report`."""
