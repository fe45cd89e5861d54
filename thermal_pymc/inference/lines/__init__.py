"""Line sampling, for probabilities far into the tails."""
