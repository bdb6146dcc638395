"""The sampling design: weights, independent units and clusters."""
