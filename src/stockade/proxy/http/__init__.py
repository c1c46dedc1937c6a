"""Intercepted HTTP/1.1 and HTTP/2: each request is an exchange that is judged, recorded and sent.
It connects through `egress`, and knows filters only by `filter_protocols.py`."""
