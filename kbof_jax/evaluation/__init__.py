"""From a model or a predictions file, and a data set, to scores."""
