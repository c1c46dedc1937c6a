{{- if not .Values.existingSecret }}
{{- $name := printf "%s-install-secret" .Release.Name }}
{{- $domain := include "stockade.domain" . }}
{{- /* The Job checks this too, but Helm would not show why it failed. */}}
{{- $held := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict }}
{{- if and $held.key .Values.encryptionKey (ne $held.key (b64enc .Values.encryptionKey)) }}
{{- fail "encryptionKey differs from the key that this install's data is sealed with; leave it empty to keep that one" }}
{{- end }}
{{- $step := .Values.tls.renewal | default "" }}
{{- $done := $held.renewal | default "" | b64dec | default "finish" }}
{{- $due := get (dict "finish" "prepare" "prepare" "switch" "switch" "finish") $done }}
{{- if and $held (not (has $step (list "" $done $due))) }}
{{- fail (printf "tls.renewal is %s, and the step that is due is %s; upgrade with that first" $step $due) }}
{{- end }}
{{- $service := printf "%s-server" .Release.Name }}
{{- $names := list "localhost" $service (printf "%s.%s" $service .Release.Namespace) (printf "%s.%s.svc" $service .Release.Namespace) (printf "%s.%s" $service $domain) }}
{{- $names = concat $names .Values.tls.names (list .Values.ingress.host "127.0.0.1" "::1") .Values.tls.addresses | compact | uniq }}
{{- $bundled := printf "%s-database.%s/postgres?sslmode=verify-ca&sslrootcert=/etc/stockade/secrets/database.crt" .Release.Name $domain }}
{{- $wanted := dict "namespace" .Release.Namespace "name" .Release.Name "key" .Values.encryptionKey "admin_token" .Values.adminToken "database_url" .Values.database.url "bundled_database" $bundled "api_names" $names "renewal" $step }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook | toJson }}
{{- $job := list . "jobs" }}
# A Job makes the install's Secret in the cluster, once. No template makes anything random.
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, annotations: {{ $first }}}
data: {WANTED: {{ toJson $wanted | b64enc | quote }}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, annotations: {{ $first }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, annotations: {{ $first }}}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote .Release.Name }}], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, annotations: {{ $first }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ $name }}, annotations: {{ toJson $hook }}}
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 300  # Where no tool deletes hooks.
  template:
    metadata:
      {{- include "stockade.jobMetadata" . | nindent 6 }}
    spec:
      {{- include "stockade.pod" $job | nindent 6 }}
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      containers:
        - {{- include "stockade.container" $job | nindent 10 }}
          command: [/opt/stockade/bin/python, -m, stockade.server.cluster.install_secret]
          envFrom: [{secretRef: {name: {{ $name }}}}]
          env: {{ toJson .Values.jobs.extraEnv }}
{{- end }}
