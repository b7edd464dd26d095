"""The data flywheel: event storage, privacy, curation, training, evaluation and model rollouts."""
