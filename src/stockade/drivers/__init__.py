"""Where sandboxes run, behind the protocols in `driver.py`.
A driver knows no policy, and reads no traffic."""
