"""Real servers, gateways and PostgreSQL under thousands of simulated sandboxes."""
