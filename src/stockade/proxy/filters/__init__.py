"""What is particular to a protocol or a provider, one file each. Only `chain.py` names them all.
A filter opens no connection and writes no record."""
