"""A sampler that integrates each specimen out by itself."""
