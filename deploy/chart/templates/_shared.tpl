{{- define "stockade.image" }}
{{- with .Values.image }}
{{- /* By now 1.10 has become 1.1, and 2.0 has become 2. Only --set keeps a whole number whole. */}}
{{- if not (or (kindIs "string" .tag) (kindIs "int64" .tag)) }}
{{- fail "image.tag was read as a number, which can lose digits; put it in quotes, or use --set-string" }}
{{- end }}
{{- if not (or (toString .tag) .digest) }}{{ fail "the image needs image.tag or image.digest" }}{{ end }}
{{- .repository }}{{ with toString .tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{- /* One for each image, ceiling and sign-on, so that no old server reads the new ones, and no new server the old. */}}
{{- define "stockade.config" }}{{ .Release.Name }}-{{ list (include "stockade.image" .) .Values.ceilingPolicy .Values.signOn .Values.sandbox | toJson | sha256sum | trunc 8 }}{{ end }}

{{- /* For objects that are in no namespace. */}}
{{- define "stockade.global" }}stockade.{{ .Release.Namespace }}.{{ .Release.Name }}{{ end }}

{{- define "stockade.url" }}{{ .Values.server.url | default (printf "https://%s-server.%s.svc:8443" .Release.Name .Release.Namespace) }}{{ end }}

{{- /* A mesh's proxy would keep such a pod from ending. */}}
{{- define "stockade.jobMetadata" -}}
labels: {{ merge (include "stockade.podLabels" (list . "jobs") | fromJson) (dict "sidecar.istio.io/inject" "false") | toJson }}
annotations: {{ merge (dict) .Values.jobs.podAnnotations (dict "linkerd.io/inject" "disabled") | toJson }}
{{- end }}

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

{{- define "stockade.podLabels" -}}
{{ merge (include "stockade.labels" . | fromYaml) (get (first .).Values (last .)).podLabels | toJson }}
{{- end }}

{{- define "stockade.extraEnv" }}
{{- range (get (first .).Values (last .)).extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "stockade.pod" -}}
{{- $part := get (first .).Values (last .) -}}
enableServiceLinks: false
securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
imagePullSecrets: [{{ range concat (first .).Values.image.pullSecrets $part.pullSecrets | uniq }}{name: {{ . | quote }}}, {{ end }}]
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
{{- with get $part $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- if not $part.topologySpreadConstraints }}
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {{ include "stockade.labels" . }}}}
{{- end }}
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
  - {name: STOCKADE_SIGN_ON, value: /etc/stockade/config/sign-on.yaml}
  {{- $export := (first .).Values.export }}
  - {name: STOCKADE_EXPORT_FILE, value: {{ ternary "/dev/stdout" "" $export.stdout | quote }}}
  - {name: STOCKADE_EXPORT_OTLP, value: {{ quote $export.otlp.url }}}
  {{- if or $export.otlp.headers $export.otlp.existingSecret }}
  - name: STOCKADE_EXPORT_OTLP_HEADERS
    valueFrom: {secretKeyRef: {name: {{ $export.otlp.existingSecret | default (printf "%s-export" (first .).Release.Name) | quote }}, key: headers}}
  {{- end }}
  {{- end }}
  {{- include "stockade.extraEnv" . | nindent 2 }}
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
      labels: {{ include "stockade.podLabels" . }}
      annotations:
        {{- range $key, $value := (get $top.Values (last .)).podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
        stockade/values: {{ omit $top.Values "server" "gateway" "database" "jobs" "monitoring" | toJson | cat $top.Values.database.url (omit $top.Values.gateway "replicas" | toJson) | sha256sum }}
    spec:
      {{- include "stockade.pod" . | nindent 6 }}
{{- end }}
