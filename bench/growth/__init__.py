"""Each kind of load at its usual size and at ten times that, and a quiet sandbox beside a flood."""
