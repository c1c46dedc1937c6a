"""What a sandbox's root is made of: pulled and built images, or the host's own system folders.
It touches the image store under STOCKADE_HOME, and reads the host."""
