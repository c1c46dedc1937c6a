{{- if not .Values.database.url }}
{{- $database := list . "database" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-database
  labels: {{ include "stockade.labels" $database }}
spec:
  serviceName: {{ .Release.Name }}-database-pods
  selector: {matchLabels: {{ include "stockade.labels" $database }}}
  template:
    metadata:
      labels: {{ include "stockade.podLabels" $database }}
      annotations: {{ toJson .Values.database.podAnnotations }}
    spec:
      {{- include "stockade.pod" $database | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - {{- include "stockade.container" $database | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              PATH=/usr/lib/postgresql/15/bin:$PATH
              if ! test -d /data/15; then
                rm -rf /data/draft
                initdb -D /data/draft -U stockade --pwfile /secrets/database-password -A scram-sha-256 -E UTF8 --no-locale
                echo 'hostssl all all all scram-sha-256' >/data/draft/pg_hba.conf
                mv /data/draft /data/15
              fi
              chmod 700 /data/15
              rm -f /data/15/postmaster.pid
              seen=$(cksum </secrets/database.crt)
              postgres -D /data/15 -h '*' -k '' -c jit=off -c max_connections=500 \
                -c ssl=on -c ssl_cert_file=/secrets/database.crt -c ssl_key_file=/secrets/database.key &
              database=$!
              while sleep 2; do  # On SIGHUP it takes up a new certificate, and keeps its connections.
                now=$(cksum </secrets/database.crt)
                test "$now" = "$seen" || kill -HUP $database
                seen=$now
              done &
              trap 'kill -INT $database; wait $database' TERM  # On SIGTERM it would wait for the servers to leave.
              wait $database
          env: {{ toJson .Values.database.extraEnv }}
          readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 1}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: secrets
          secret:
            secretName: {{ include "stockade.secret" . }}
            defaultMode: 0440
            items:
              {{- range list "database.crt" "database.key" "database-password" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.database.storage | quote }}}}
        {{- with .Values.database.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-database
spec:
  selector: {{ include "stockade.labels" $database }}
  ports: [{name: postgres, port: 5432}]
---
{{ include "stockade.headless" $database }}
{{- end }}
