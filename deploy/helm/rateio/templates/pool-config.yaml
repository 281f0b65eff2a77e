{{- if .Values.pool.enabled }}
{{- $self := list . "pool" }}
{{- $name := include "rateio.name" $self }}
# It has no rights in the cluster. A cloud may give it some on the models' bucket.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
  annotations: {{ toJson .Values.pool.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
data:
  rateio.yaml: |
    {{- include "rateio.pool.config" . | nindent 4 }}
{{- if .Values.pool.models.s3.bucket }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-sync
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
data:
  sync-models.sh: |
    {{- .Files.Get "files/sync-models.sh" | nindent 4 }}
{{- end }}
{{- end }}
