"""Asks a served run for actions. It needs Python's own library alone.

python examples/client.py runs/inventory
"""

import json
import subprocess
import sys
from typing import Any, Self


class Client:
    def __init__(self, run: str, *options: str) -> None:
        command = [sys.executable, "-m", "tolman", "serve", run, *options]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.server: Any = subprocess.Popen(command, encoding="utf-8", **pipes)

    def ask(self, op: str, **fields: Any) -> dict[str, Any]:
        print(json.dumps({"op": op, **fields}), file=self.server.stdin, flush=True)
        if not (line := self.server.stdout.readline()):
            raise RuntimeError(f"The server ended with status {self.server.wait()}.")
        if not (reply := json.loads(line))["ok"]:
            raise RuntimeError(reply["message"])
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.server.communicate()  # the end of its input ends it


if __name__ == "__main__":
    shelves = [{"on_hand": [stock], "on_order": [5, 5, 5]} for stock in (0, 5, 10, 15, 20)]
    with Client(*sys.argv[1:]) as client:
        print("Order:", client.ask("act", obs=shelves[1])["action"])
        print("Chances:", client.ask("probabilities", obs=shelves[1])["probabilities"])
        print("Orders for all shelves:", client.ask("predict", obs=shelves)["actions"])
