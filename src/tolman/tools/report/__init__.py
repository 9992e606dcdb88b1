"""`tolman report`: curves and a diagnosis, as one page or one picture."""
