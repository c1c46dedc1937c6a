"""What a workspace costs: its start, a change's crossing, an idle sandbox, work inside, and ten times the files."""
