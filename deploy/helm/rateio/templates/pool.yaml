{{- if .Values.pool.enabled }}
{{- $self := list . "pool" }}
{{- $name := include "rateio.name" $self }}
{{- $pool := .Values.pool }}
{{- $models := $pool.models }}
{{- if and $models.volume $models.s3.bucket }}
{{- fail "give pool.models.volume or pool.models.s3.bucket, not both" }}
{{- end }}
{{- $hasModels := or $models.volume $models.s3.bucket }}
{{- $isRepository := and $hasModels $models.repository }}
{{- if not (or $isRepository $pool.config.models $pool.config.repository) }}
{{- fail "the pool has no models; set pool.models.volume, pool.models.s3.bucket or pool.config.models" }}
{{- end }}
{{- if ge (int $pool.drainDelaySeconds) (int $pool.terminationGracePeriodSeconds) }}
{{- fail "pool.terminationGracePeriodSeconds must be more than pool.drainDelaySeconds" }}
{{- end }}
{{- $resources := deepCopy $pool.resources }}
{{- $config := deepCopy $pool.config }}
{{- if $pool.gateway.enabled }}{{ include "rateio.gateway.behind" $config }}{{ end }}
{{- $annotations := dict "checksum/fixed" (include "rateio.pool.fixed" $config | sha256sum) "kubectl.kubernetes.io/default-container" "rateio" "rateio.dev/class" "online" }}
{{- if $pool.gpu.enabled }}
{{- $limits := dict "rateio.dev/gpu" 1 }}
{{- with $pool.gpu.memory }}{{ $_ := set $limits "rateio.dev/gpu-memory" . }}{{ end }}
{{- with $pool.gpu.compute }}{{ $_ := set $limits "rateio.dev/gpu-compute" . }}{{ end }}
{{- $resources = merge $resources (dict "limits" $limits) }}
{{- with $pool.gpu.isolation }}{{ $_ := set $annotations "rateio.dev/isolation" . }}{{ end }}
{{- with $pool.gpu.model }}{{ $_ := set $annotations "rateio.dev/gpu-model" . }}{{ end }}
{{- end }}
{{- if and .Values.metrics.annotations (include "rateio.pool.hasTls" (list $config.tls "metrics")) }}
{{- $_ := set $annotations "prometheus.io/scheme" "https" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  {{- if eq $pool.autoscaling.kind "none" }}
  replicas: {{ $pool.replicas }}
  {{- end }}
  serviceName: {{ $name }}-replicas
  podManagementPolicy: Parallel
  # A rollout takes the next replica only once Services and proxies know of the new one.
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "rateio.selectorLabels" $self | nindent 6 }}
  {{- include "rateio.pool.claim" $pool.state | nindent 2 }}
  template:
    metadata:
      labels:
        {{- merge (include "rateio.labels" $self | fromYaml) (dict "rateio.dev/pool" $name) $pool.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) $pool.podAnnotations $annotations (include "rateio.scrapeAnnotations" (list . 8002) | fromYaml) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $pool.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- with $pool.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      securityContext: {{ toJson $pool.podSecurityContext }}
      nodeSelector: {{ merge (dict) $pool.nodeSelector (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") | toJson }}
      {{- if $pool.gpu.enabled }}
      # What the webhook would add. Helm creates this before the webhook's configuration, and a pod
      # that was made without them would wait for a card for ever.
      schedulerName: rateio
      schedulingGates: [{name: rateio.dev/queue}]
      {{- with .Values.webhook.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      tolerations: {{ concat $pool.tolerations .Values.webhook.tolerations | uniq | default list | toJson }}
      {{- else }}
      tolerations: {{ toJson $pool.tolerations }}
      {{- end }}
      affinity: {{ toJson $pool.affinity }}
      {{- if $models.s3.bucket }}
      initContainers:
        - name: first-sync
          {{- include "rateio.pool.sync" (list . "") | nindent 10 }}
      {{- end }}
      containers:
        - name: rateio
          image: {{ include "rateio.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [rateio]
          args:
            {{- include "rateio.pool.arguments" . | nindent 12 }}
            {{- if $isRepository }}
            - --model-repository=/models{{ if $models.s3.bucket }}/current{{ end }}
            {{- end }}
            - --drain-delay={{ $pool.drainDelaySeconds }}s
            - --pool={{ .Release.Namespace }}/{{ $name }}
          env:
            {{- if $pool.gpu.enabled }}
            {{- include "rateio.pool.cardVariables" . | nindent 12 }}
            {{- end }}
            {{- range $pool.env }}
            - {{ toJson . }}
            {{- end }}
          {{- include "rateio.pool.ports" $config.tls | nindent 10 }}
          resources: {{ toJson $resources }}
          securityContext:
            {{- include "rateio.securityContext" . | nindent 12 }}
          volumeMounts:
            {{- include "rateio.pool.mounts" . | nindent 12 }}
            {{- if $hasModels }}
            - {name: models, mountPath: /models, readOnly: true{{ if and $models.volume $models.subPath }}, subPath: {{ quote $models.subPath }}{{ end }}}
            {{- end }}
        {{- if and $models.s3.bucket $models.s3.intervalSeconds }}
        - name: sync
          {{- include "rateio.pool.sync" (list . (toString (int $models.s3.intervalSeconds))) | nindent 10 }}
        {{- end }}
      volumes:
        {{- include "rateio.pool.volumes" (list . $name $pool.state) | nindent 8 }}
        {{- if $models.volume }}
        - {{ merge (dict "name" "models") $models.volume | toJson }}
        {{- else if $models.s3.bucket }}
        - {name: models, emptyDir: {}}
        - {name: sync, configMap: {name: {{ $name }}-sync}}
        {{- end }}
{{- end }}
