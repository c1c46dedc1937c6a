"""Where an install keeps its files, and what its variables and its Helm chart have set.
It reads the environment and files, and starts nothing."""
