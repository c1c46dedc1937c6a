"""`--packages`, `--git-fetch` and `--git-push`: what the user's tools reach, as rules, secrets and settings.
It runs the user's own programs and calls their indexes. Nothing in the workspace has a say in either."""
