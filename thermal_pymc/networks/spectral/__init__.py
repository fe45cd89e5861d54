"""The covariance of a dense field, in cosines along each trace."""
