"""The agent: an algorithm and a memory behind `act` and `observe`."""
