"""The demo's command handler. It reads a job from standard input and never executes the payload.

Usage: `demo_handler.py OUTPUT_DIRECTORY`
"""

import json
import sys
from pathlib import Path


def main() -> None:
    """Print a revised `how` for a deepen job. Save any other job as a JSON file in the output directory."""
    job = json.load(sys.stdin)
    proposal = job["proposal"]
    if job["kind"] == "deepen":
        # A real handler would send job["notes"] to a language model.
        how = f"{proposal['how']} Try it on one run in ten for a week, and revert if failures rise."
        print(json.dumps({"how": how.strip()}))
        return
    path = Path(sys.argv[1], f"{job['kind']}-{proposal['id']}.json")
    path.write_text(json.dumps(job), "utf-8")
    print(f"saved revision {proposal['revision']} to {path.name}")


if __name__ == "__main__":
    main()
