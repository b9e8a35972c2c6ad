"""Record shards."""
