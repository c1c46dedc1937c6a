"""The rule sets that a policy can `include`. Each is a YAML file here, with a module that reads its parameters.
Nothing but those files is opened.
"""
