"""The HTTP server. It parses requests, batches them for a gate, and feeds a drift monitor."""
