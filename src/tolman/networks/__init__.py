"""From stored frames to a network's outputs: preprocessing, encoders and heads."""
