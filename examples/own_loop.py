"""An agent inside a loop that you own, with no Gymnasium environment: a thermostat.

python examples/own_loop.py
"""

import numpy as np
from gymnasium import spaces

import tolman

WANTED, HOURS = 21.0, 48
rng = np.random.default_rng(0)


def mean_error(agent: tolman.Agent) -> float:
    """Heats a room for two days, and gives how far it was from the wanted temperature."""
    inside, outside, errors = rng.uniform(17, 23), rng.uniform(-5, 10), []
    for hour in range(1, HOURS + 1):
        (power,) = agent.act([inside, outside])
        inside += 0.1 * (outside - inside) + 4 * power
        outside += rng.normal(0, 0.3)
        errors.append(abs(inside - WANTED))
        agent.observe([inside, outside], -errors[-1], truncated=hour == HOURS)
    return float(np.mean(errors))


if __name__ == "__main__":
    temperatures, power = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 1, (1,))
    agent = tolman.Agent(temperatures, power, steps=5_000)
    while agent.steps < 5_000:
        mean_error(agent)
    agent.save("thermostat")

    deployed = tolman.load("thermostat")
    deployed.learning = False
    print(f"Degrees off, on average: {np.mean([mean_error(deployed) for _ in range(20)]):.2f}")
