"""From a model and boxes to poses."""
