"""Runs sections, keeps their results, and rewrites the docs' tables and curves from all results."""

import argparse
import json

from benchmarks import report
from benchmarks.processes import PEERS, RESULTS
from benchmarks.sections import SECTIONS
from tolman.machine import usable_cores

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; `report` runs none")
parser.add_argument("--peers", default=PEERS, help="the peers' interpreter")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - {*SECTIONS, "report"}:
    parser.error(f"unknown sections: {', '.join(unknown)}")

cores = usable_cores()
for name in arguments.sections or SECTIONS:
    if name != "report":
        result = SECTIONS[name](arguments.peers) | {"cores": cores}
        (RESULTS / f"{name}.json").write_text(json.dumps(result) + "\n")
if missing := [name for name in SECTIONS if not (RESULTS / f"{name}.json").exists()]:
    print(f"The docs stay as they are until these have run too: {', '.join(missing)}.")
else:
    report.write()
