"""A sandbox's first process, which starts its commands sooner than the runtime can, and the form of its orders.
It has the agent's privileges and no more. Where it cannot be used, the runtime starts the command."""
