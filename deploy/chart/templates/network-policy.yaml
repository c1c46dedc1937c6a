{{- if .Values.networkPolicy.enabled }}
{{- $servers := include "stockade.labels" (list . "server") }}
{{- $gateways := include "stockade.labels" (list . "gateway") }}
# A second fence. The first is the ruleset in each pod.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-sandboxes
  namespace: {{ include "stockade.sandboxes" . }}
spec:
  podSelector: {matchLabels: {stockade/install: {{ .Release.Name }}}}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 7443}]
      to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace }}}}
          podSelector: {matchLabels: {{ $gateways }}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-server
spec:
  podSelector: {matchLabels: {{ $servers }}}
  policyTypes: [Ingress]
  ingress:
    - {ports: [{port: 8443}]}
    - {ports: [{port: 8444}], from: [{podSelector: {matchLabels: {{ $servers }}}}]}
    # The range is for the canaries of `stockade verify`.
    - {ports: [{port: 8445}, {port: 32768, endPort: 60999}], from: [{podSelector: {matchLabels: {{ $gateways }}}}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-database
spec:
  podSelector: {matchLabels: {{ include "stockade.labels" (list . "database") }}}
  policyTypes: [Ingress]
  ingress:
    - {ports: [{port: 5432}], from: [{podSelector: {matchLabels: {{ $servers }}}}]}
{{- end }}
