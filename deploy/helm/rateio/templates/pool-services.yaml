{{- if .Values.pool.enabled }}
{{- $self := list . "pool" }}
{{- $name := include "rateio.name" $self }}
# Without the metrics port, which names every tenant and model.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
  annotations: {{ toJson .Values.pool.service.annotations }}
spec:
  type: {{ .Values.pool.service.type }}
  selector:
    {{- include "rateio.selectorLabels" (list . (ternary "gateway" "pool" .Values.pool.gateway.enabled)) | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc}
---
# An address for each replica, for the gateway, and for gRPC clients that balance their own calls.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-replicas
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "rateio.selectorLabels" $self | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  maxUnavailable: {{ toJson .Values.pool.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rateio.selectorLabels" $self | nindent 6 }}
{{- end }}
