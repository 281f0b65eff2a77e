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
{{- end }}
