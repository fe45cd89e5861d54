"""Designs, simulator runs, PCA and regressors. Predictions are PyTensor graphs."""
