"""What is particular to a protocol or a provider, one file each. `protocols.py` says what a filter can be, and
`chain.py` is the only file that names them. A filter opens no connection and writes no record."""
