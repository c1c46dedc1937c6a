{{- $job := list . "jobs" }}
{{- $secret := include "stockade.secret" . }}
{{- $metadata := include "stockade.jobMetadata" . | fromYaml }}
# For `helm test`.
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-verify
  labels: {{ toJson $metadata.labels }}
  annotations: {{ merge (dict "helm.sh/hook" "test") $metadata.annotations | toJson }}
spec:
  {{- include "stockade.pod" $job | nindent 2 }}
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - {{- include "stockade.container" $job | nindent 6 }}
      command:
        - sh
        - -c
        - if test -e /roots/ca.crt; then export STOCKADE_SERVER_CA=/roots/ca.crt; fi; exec /opt/stockade/bin/stockade verify
      env:
        - {name: STOCKADE_SERVER, value: {{ include "stockade.url" . | quote }}}
        - {name: STOCKADE_TOKEN, valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: admin-token}}}
        {{- include "stockade.extraEnv" $job | nindent 8 }}
      volumeMounts: [{name: roots, mountPath: /roots, readOnly: true}]
  volumes:
    - name: roots
      secret: {secretName: {{ .Values.tls.existingSecret | default $secret | quote }}, optional: true, items: [{key: ca.crt, path: ca.crt}]}
