apiVersion: v2
name: stockade
description: Run AI agents inside a boundary, with every call judged and no credential inside
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # For sidecars, and for a pause before a pod stops.
