"""`stockade verify`: each guarantee, tried from inside a throw-away sandbox."""
