"""Learning from watching an expert: importing one, recording it, and fitting its predictor."""
