"""Real work in a sandbox, beside the same with none."""
