{{- $namespace := include "stockade.sandboxes" . }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "sandboxes need a namespace apart from the platform's; change sandbox.k8s.namespace, or leave it empty" }}
{{- end }}
{{- if not .Values.sandbox.k8s.namespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    pod-security.kubernetes.io/enforce: privileged  # The baseline forbids the sidecar's NET_ADMIN.
  annotations:
    helm.sh/resource-policy: keep  # It holds the users' volumes.
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-server
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-server
  namespace: {{ $namespace }}
rules:
  {{- if .Values.sandbox.k8s.agentSandbox }}
  - {apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [create, deletecollection]}
  {{- else }}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, deletecollection]}
  {{- if .Values.sandbox.warmPool }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}  # To note the owner on one that was made ahead.
  # For the pools of the servers before an upgrade that turns agentSandbox off.
  - {apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [deletecollection]}
  {{- end }}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, deletecollection]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-server
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-server}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}-server, namespace: {{ .Release.Namespace }}}]
---
# For the address guard, which keeps sandboxes from the nodes and the API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "stockade.global" . }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "stockade.global" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "stockade.global" . }}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}-server, namespace: {{ .Release.Namespace }}}]
