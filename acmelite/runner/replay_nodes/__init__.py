"""Replay as nodes of a run: the shards that hold its observations, and a Reverb server."""
