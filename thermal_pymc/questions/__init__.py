"""A module for each question that a study can ask."""
