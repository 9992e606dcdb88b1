"""Translates between Gymnasium's spaces, or a team's, and the arrays that agents work on."""
