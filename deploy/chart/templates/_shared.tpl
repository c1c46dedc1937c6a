{{- define "stockade.image" }}{{ .Values.image.repository }}:{{ .Values.image.tag }}{{ end }}

{{- define "stockade.secret" }}{{ .Values.existingSecret | default .Release.Name }}{{ end }}

{{- define "stockade.sandboxes" }}{{ .Values.sandbox.k8s.namespace | default (printf "%s-sandboxes" .Release.Name) }}{{ end }}

{{- define "stockade.domain" }}{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}{{ end }}

{{- /* These take a list: the top context, and a component's name. */}}

{{- define "stockade.labels" -}}
{app.kubernetes.io/name: stockade, app.kubernetes.io/instance: {{ (first .).Release.Name }}, app.kubernetes.io/component: {{ last . }}}
{{- end }}

{{- define "stockade.headless" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ (first .).Release.Name }}-{{ last . }}-pods
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  publishNotReadyAddresses: true
  selector: {{ include "stockade.labels" . }}
{{- end }}

{{- define "stockade.pod" -}}
enableServiceLinks: false
securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
imagePullSecrets: [{{ range (first .).Values.image.pullSecrets }}{name: {{ . | quote }}}, {{ end }}]
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {{ include "stockade.labels" . }}}}
{{- end }}

{{- define "stockade.container" -}}
name: {{ last . }}
image: {{ include "stockade.image" (first .) | quote }}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ (get (first .).Values (last .)).resources | toJson }}
{{- end }}

{{- /* What a server's container and a gateway's have in common. */}}
{{- define "stockade.process" -}}
{{ include "stockade.container" . }}
command: [/opt/stockade/bin/python, -m, {{ get (dict "server" "stockade.server.cluster" "gateway" "stockade.proxy.gateway") (last .) }}]
envFrom: [{secretRef: {name: {{ (first .).Release.Name }}-settings}}]
env:
  - {name: POD_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  {{- if eq (last .) "gateway" }}
  - {name: LOCALDOMAIN, value: "."}  # No search suffix: a name that was judged must not be looked up as another.
  {{- else }}
  - {name: STOCKADE_MAX_SNAPSHOT_SPACE, value: {{ quote (first .).Values.snapshots.spacePerUser }}}
  {{- $export := (first .).Values.export }}
  - {name: STOCKADE_EXPORT_FILE, value: {{ ternary "/dev/stdout" "" $export.stdout | quote }}}
  - {name: STOCKADE_EXPORT_OTLP, value: {{ quote $export.otlp.url }}}
  {{- if or $export.otlp.headers $export.otlp.existingSecret }}
  - name: STOCKADE_EXPORT_OTLP_HEADERS
    valueFrom: {secretKeyRef: {name: {{ $export.otlp.existingSecret | default (printf "%s-export" (first .).Release.Name) | quote }}, key: headers}}
  {{- end }}
  {{- end }}
lifecycle: {preStop: {sleep: {seconds: 2}}}  # Until its Service sends it nothing new.
volumeMounts:
  - {name: config, mountPath: /etc/stockade/config, readOnly: true}
  - {name: secrets, mountPath: /etc/stockade/secrets, readOnly: true}
  - {name: state, mountPath: /var/lib/stockade}
  - {name: tmp, mountPath: /tmp}
{{- end }}

{{- define "stockade.deployment" -}}
{{- $top := first . -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $top.Release.Name }}-{{ last . }}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ include "stockade.labels" . }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $top.Release.Name }}-{{ last . }}
  labels: {{ include "stockade.labels" . }}
spec:
  replicas: {{ (get $top.Values (last .)).replicas }}
  selector: {matchLabels: {{ include "stockade.labels" . }}}
  strategy: {rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}}
  template:
    metadata:
      labels: {{ include "stockade.labels" . }}
      annotations:
        stockade/values: {{ omit $top.Values "server" "gateway" "database" | toJson | cat $top.Values.database.url (omit $top.Values.gateway "replicas" | toJson) | sha256sum }}
    spec:
      {{- include "stockade.pod" . | nindent 6 }}
{{- end }}
