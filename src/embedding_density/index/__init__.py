"""The store of embeddings, and building it."""
