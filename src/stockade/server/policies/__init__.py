"""What administrators store to steer traffic: named policies, the ceiling, and tunnels.
It touches the store."""
