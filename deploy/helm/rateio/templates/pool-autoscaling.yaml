{{- $scaling := .Values.pool.autoscaling }}
{{- if and .Values.pool.enabled (ne $scaling.kind "none") }}
{{- $self := list . "pool" }}
{{- $name := include "rateio.name" $self }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "pool.autoscaling.minReplicas is above maxReplicas" }}
{{- end }}
{{- $isKeda := eq $scaling.kind "keda" }}
apiVersion: {{ ternary "keda.sh/v1alpha1" "autoscaling/v2" $isKeda }}
kind: {{ ternary "ScaledObject" "HorizontalPodAutoscaler" $isKeda }}
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ $name }}}
  {{- if $isKeda }}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson $scaling.behavior }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "pool.autoscaling.keda.prometheus must be Prometheus's URL" $scaling.keda.prometheus | quote }}
        # Each replica counts once, however many jobs scrape it.
        query: >-
          sum(max by (instance) (rateio_scaling_load)
          and on (instance) rateio_pool_lane_seconds_total{pool="{{ .Release.Namespace }}/{{ $name }}"})
        threshold: {{ quote $scaling.target }}
        # No answer is an error, and not a pool with nothing to do.
        ignoreNullValues: "false"
        {{- range $key, $value := $scaling.keda.metadata }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
      {{- with $scaling.keda.authenticationRef }}
      authenticationRef: {{ toJson . }}
      {{- end }}
  {{- else }}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  behavior: {{ toJson $scaling.behavior }}
  metrics:
    - type: Pods
      pods:
        metric: {name: rateio_scaling_load}
        target: {type: AverageValue, averageValue: {{ quote $scaling.target }}}
  {{- end }}
{{- end }}
