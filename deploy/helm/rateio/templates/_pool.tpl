{{/* The pool's rateio.yaml: the user's, over what the chart decides. */}}
{{- define "rateio.pool.config" -}}
{{- $pool := .Values.pool }}
{{- $config := deepCopy $pool.config }}
{{- range list "state" "listen" }}
{{- if hasKey $config . }}{{ fail (printf "pool.config.%s is the chart's to set; leave it out" .) }}{{ end }}
{{- end }}
{{- $_ := set $config "state" "/var/lib/rateio" }}
{{- /* With no devices, a replica that saw no card would quietly serve on the CPU. */}}
{{- if and $pool.gpu.enabled (not $config.devices) }}
{{- $_ = set $config "devices" (dict "gpu0" (dict "kind" "cuda")) }}
{{- end }}
{{- if $pool.gateway.enabled }}{{ include "rateio.gateway.behind" $config }}{{ end }}
{{- /* Helm's YAML writes a large number with an exponent, and its JSON, which is YAML too, does not. */}}
{{- toPrettyJson $config }}
{{- end }}

{{/* Takes a rateio.yaml, and gives what a reload cannot change. */}}
{{- define "rateio.pool.fixed" -}}
{{- $config := . }}
{{- $devices := dict }}
{{- range $name, $device := $config.devices }}
{{- $_ := set $devices $name (omit $device "price_per_hour") }}
{{- end }}
{{- list $devices (pick $config "limits" "sandbox" "parked_memory") (empty $config.tenants)
  (dig "loading" "cache_size" "" $config) (dig "billing" "currency" "" $config)
  (dig "billing" "timezone" "" $config) (empty $config.tls) (dig "tls" "listeners" "" $config) | toJson }}
{{- end }}

{{/* Takes (list TLS LISTENER), and is not empty if that one has TLS. */}}
{{- define "rateio.pool.hasTls" -}}
{{- with first . }}
{{- if contains (last $) (.listeners | default (last $) | toJson | lower) }}true{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list TLS "live" or "ready"). The kubelet has no client certificate to show. */}}
{{- define "rateio.pool.probe" -}}
{{- $hasTls := include "rateio.pool.hasTls" (list (first .) "http") }}
{{- if and $hasTls (first .).client_ca -}}
tcpSocket: {port: http}
{{- else -}}
httpGet: {path: /v2/health/{{ last . }}, port: http, scheme: {{ if $hasTls }}HTTPS{{ else }}HTTP{{ end }}}
{{- end }}
timeoutSeconds: 5
{{- end }}

{{/* The next five are what a replica and the gateway have alike. This one takes a config's `tls`. */}}
{{- define "rateio.pool.ports" -}}
ports:
  - {name: http, containerPort: 8000}
  - {name: grpc, containerPort: 8001}
  - {name: metrics, containerPort: 8002}
# It is live while its models load, however long they take.
startupProbe:
  {{- include "rateio.pool.probe" (list . "live") | nindent 2 }}
  periodSeconds: 2
  failureThreshold: 150
livenessProbe:
  {{- include "rateio.pool.probe" (list . "live") | nindent 2 }}
  failureThreshold: 6
readinessProbe:
  {{- include "rateio.pool.probe" (list . "ready") | nindent 2 }}
  periodSeconds: 2
{{- end }}

{{- define "rateio.pool.arguments" -}}
- serve
- --config=/etc/rateio/config/rateio.yaml
- "--http-address={{ .Values.pool.address }}"
- "--grpc-address={{ .Values.pool.address }}"
- "--metrics-address={{ .Values.pool.address }}"
- --watch
- --log-format={{ .Values.logFormat }}
{{- end }}

{{- define "rateio.pool.mounts" -}}
- {name: config, mountPath: /etc/rateio/config, readOnly: true}
- {name: state, mountPath: /var/lib/rateio}
- {name: scratch, mountPath: /tmp}
{{- range $index, $secret := .Values.pool.secrets }}
- {name: secret-{{ $index }}, mountPath: {{ printf "/etc/rateio/secrets/%s" $secret | quote }}, readOnly: true}
{{- end }}
{{- if .Values.pool.gateway.enabled }}
- {name: gateway, mountPath: /etc/rateio/gateway, readOnly: true}
{{- end }}
{{- end }}

{{/* Takes (list $ CONFIG-MAP STATE). */}}
{{- define "rateio.pool.volumes" -}}
{{- $root := first . -}}
- {name: config, configMap: {name: {{ index . 1 }}}}
- {name: scratch, emptyDir: {}}
{{- if not (last .).persistent }}
- {name: state, emptyDir: {}}
{{- end }}
{{- range $index, $secret := $root.Values.pool.secrets }}
- {name: secret-{{ $index }}, secret: {secretName: {{ quote $secret }}}}
{{- end }}
{{- if $root.Values.pool.gateway.enabled }}
- {name: gateway, secret: {secretName: {{ include "rateio.gateway.secret" $root | quote }}}}
{{- end }}
{{- end }}

{{/* Takes a `state`. */}}
{{- define "rateio.pool.claim" -}}
{{- if .persistent -}}
# They outlast scaling in and `helm uninstall`, since the ledgers are on them.
volumeClaimTemplates:
  - metadata:
      name: state
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .storageClassName }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ quote .size }}}
{{- end }}
{{- end }}

{{/* Takes (list $ SECONDS), with no seconds for the first sync. */}}
{{- define "rateio.pool.sync" -}}
{{- $root := first . }}
{{- $s3 := $root.Values.pool.models.s3 }}
{{- /* Without the last slash rclone asks whether it is a file, which a narrow policy forbids. */}}
{{- $source := printf ":s3:%s/" (list $s3.bucket (trimAll "/" $s3.prefix) | compact | join "/") -}}
image: {{ include "rateio.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [sh, /etc/rateio/sync/sync-models.sh]
args: {{ list (replace "$" "$$" $source) "/models" (last .) | compact | toJson }}
env:
  - {name: NVIDIA_VISIBLE_DEVICES, value: void}
  - {name: RCLONE_CONFIG, value: /dev/null}
  - {name: RCLONE_S3_ENV_AUTH, value: "true"}
  - {name: RCLONE_S3_PROVIDER, value: {{ $s3.provider | default (ternary "Other" "AWS" (ne $s3.endpoint "")) | quote }}}
  - {name: RCLONE_S3_ENDPOINT, value: {{ quote $s3.endpoint }}}
  - {name: RCLONE_S3_REGION, value: {{ quote $s3.region }}}
  {{- if $s3.secret }}
  # A Secret that lacks its keys must not fall back on the node's own role.
  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
  {{- end }}
  {{- range $s3.env }}
  - {{ toJson . }}
  {{- end }}
{{- with $s3.secret }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
resources: {{ toJson $s3.resources }}
securityContext:
  {{- include "rateio.securityContext" $root | nindent 2 }}
volumeMounts:
  - {name: models, mountPath: /models}
  - {name: sync, mountPath: /etc/rateio/sync, readOnly: true}
{{- end }}

{{/* The scheduler writes these annotations as it binds the pod. */}}
{{- define "rateio.pool.cardVariables" -}}
- {name: CUDA_MPS_PIPE_DIRECTORY, value: /run/rateio/mps}
{{- range $name, $key := dict "NVIDIA_VISIBLE_DEVICES" "devices" "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT" "mps-memory" "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" "mps-compute" "RATEIO_GPU_MEMORY_MIB" "mib" "RATEIO_GPU_ISOLATION" "isolation" }}
- name: {{ $name }}
  valueFrom:
    fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['rateio.dev/env-0-{{ $key }}']"}
{{- end }}
{{- end }}
