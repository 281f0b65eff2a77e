{{- if and .Values.pool.enabled .Values.pool.gateway.enabled }}
{{- $self := list . "gateway" }}
{{- $name := include "rateio.name" $self }}
{{- $pool := .Values.pool }}
{{- $gateway := $pool.gateway }}
{{- $config := include "rateio.gateway.config" . }}
{{- $tls := $pool.config.tls }}
{{- $annotations := dict "checksum/fixed" (include "rateio.pool.fixed" (fromJson $config) | sha256sum) }}
{{- if and .Values.metrics.annotations (include "rateio.pool.hasTls" (list $tls "metrics")) }}
{{- $_ := set $annotations "prometheus.io/scheme" "https" }}
{{- end }}
{{- if not $gateway.secret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
data:
  key: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "key" (randAlphaNum 48 | b64enc) | quote }}
---
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
data:
  rateio.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  # A second would have quotas and a ledger of its own.
  replicas: 1
  serviceName: {{ include "rateio.name" (list . "pool") }}
  # Otherwise a pod that never became ready would hold up its own repair.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "rateio.selectorLabels" $self | nindent 6 }}
  {{- include "rateio.pool.claim" $gateway.state | nindent 2 }}
  template:
    metadata:
      labels:
        {{- merge (include "rateio.labels" $self | fromYaml) $gateway.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) $gateway.podAnnotations $annotations (include "rateio.scrapeAnnotations" (list . 8002) | fromYaml) | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $pool.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- with $pool.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      securityContext: {{ toJson $pool.podSecurityContext }}
      nodeSelector: {{ merge (dict) $gateway.nodeSelector (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") | toJson }}
      tolerations: {{ toJson $gateway.tolerations }}
      affinity: {{ toJson $gateway.affinity }}
      containers:
        - name: rateio
          image: {{ include "rateio.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [rateio]
          args:
            {{- include "rateio.pool.arguments" . | nindent 12 }}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- range $pool.env }}
            - {{ toJson . }}
            {{- end }}
          {{- include "rateio.pool.ports" $tls | nindent 10 }}
          resources: {{ toJson $gateway.resources }}
          securityContext:
            {{- include "rateio.securityContext" . | nindent 12 }}
          volumeMounts:
            {{- include "rateio.pool.mounts" . | nindent 12 }}
      volumes:
        {{- include "rateio.pool.volumes" (list . $name $gateway.state) | nindent 8 }}
{{- end }}
