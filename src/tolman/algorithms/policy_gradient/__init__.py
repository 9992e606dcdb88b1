"""REINFORCE, A2C, A3C and PPO, for one agent or a team."""
