"""The process of a node, and the calls and relays between nodes."""
