"""`tolman watch`: a GIF of an agent at play, beside what it makes of each action."""
