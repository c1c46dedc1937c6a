"""What is kept about a folder under STOCKADE_HOME: its runs, each with a journal and held changes, and its copies.
It writes only there."""
