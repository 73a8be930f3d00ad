"""The index: a base set's embeddings, and building, storing and reading them."""
