"""Samplers that evaluate a whole population at once: IISGA and its relatives."""
