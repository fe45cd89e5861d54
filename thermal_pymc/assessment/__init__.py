"""Bayes factors and the checks that go beside them."""
