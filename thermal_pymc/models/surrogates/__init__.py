"""Principal components of a simulator's runs, and a regressor for each."""
