"""The proxy as a replica on Kubernetes, with its links to the servers and to each pod's sidecar.
It has no root, no database and no key of the install's."""
