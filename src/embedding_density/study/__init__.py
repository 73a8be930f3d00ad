"""The paper's whole study, from one file, out of the product's own parts."""
