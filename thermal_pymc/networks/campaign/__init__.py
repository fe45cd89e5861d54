"""One network over all of a study's experiments, sensors and times."""
