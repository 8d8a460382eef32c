"""Records what should agree between the ranks of a training job, for the aggregator to compare."""
