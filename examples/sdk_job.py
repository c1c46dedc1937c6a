"""Runs a script that uses a token, and never holds it. Run it with `TOKEN=... python sdk_job.py`."""

import os

from stockade import Sandbox

JOB = """
curl -sS -H "Authorization: Bearer $TOKEN" -o user.json https://api.example.com/user
curl -sS https://other.example.com/
"""

with Sandbox.create(secrets={"TOKEN@api.example.com": os.environ["TOKEN"]}) as box:
    box.write_file("job.sh", JOB)
    result = box.exec(["sh", "job.sh"], timeout=60)
    print("The answer:", box.read_file("user.json"))
    for denial in result.denials:
        print(f"Denied: {denial.call}; {denial.fix}")
