{{- if .Values.metrics.podMonitor.enabled }}
# Every pod of the release that has a port named "metrics".
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "rateio.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict) .Values.metrics.podMonitor.labels (include "rateio.labels" (list . "metrics") | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rateio
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.metrics.podMonitor.interval | quote }}
      # A series' namespace and pod are those that it is about, not those that report it.
      honorLabels: true
      {{- if and .Values.pool.enabled .Values.pool.gateway.enabled }}
      # The gateway and a replica both count a request, and alerts and dashboards add up a job.
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          regex: gateway
          targetLabel: job
          replacement: {{ printf "%s/%s" .Release.Namespace (include "rateio.name" (list . "gateway")) | quote }}
      {{- end }}
{{- end }}
