"""Building: list a corpus, plan its shards, process them on every core, and publish the result."""
