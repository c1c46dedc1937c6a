"""`stockade verify`: each guarantee, tried from inside a throw-away sandbox.
It uses the services as a user would, against listeners of its own."""
