"""Random use of the broker, checked against a plain model."""
