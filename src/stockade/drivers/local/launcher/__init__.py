"""A sandbox's first process, which forks its commands where `runc exec` takes 30 ms, and the form of its orders.
It has the agent's privileges and no more. Where it cannot be used, the runtime starts the command."""
