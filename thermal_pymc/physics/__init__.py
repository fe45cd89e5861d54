"""Heat conduction as PyTensor graphs. Knows no statistics."""
