{{- if .Values.scheduler.enabled }}
{{- $self := list . "scheduler" }}
{{- $name := include "rateio.name" $self }}
{{- $webhook := include "rateio.name" (list . "webhook") }}
{{- $values := .Values.scheduler }}
{{- $anywhere := ternary "[::]" "0.0.0.0" $values.ipv6 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "rateio.selectorLabels" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "rateio.labels" $self | fromYaml) $values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/scheduler-config.yaml") . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: rateio
        {{- with merge (dict) $values.podAnnotations (include "rateio.scrapeAnnotations" (list . 8402) | fromYaml) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- with $values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      securityContext: {{ toJson $values.podSecurityContext }}
      nodeSelector: {{ merge (dict) $values.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations: {{ toJson $values.tolerations }}
      affinity: {{ toJson $values.affinity }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "rateio.selectorLabels" $self | nindent 14 }}
        {{- end }}
      containers:
        - name: rateio
          image: {{ include "rateio.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [rateio]
          args:
            - scheduler
            - --config=/etc/rateio/rateio.yaml
            - --namespace={{ .Release.Namespace }}
            - --lease=rateio
            - --extender=127.0.0.1:8480
            - --webhook={{ $anywhere }}:{{ .Values.webhook.port }}
            - --metrics={{ $anywhere }}:8402
            - --service={{ $webhook }}
            - --secret={{ $webhook }}
            - --webhook-configuration={{ $webhook }}
            - --api-qps={{ $values.apiQps }}
            - --api-burst={{ $values.apiBurst }}
            - --log-format={{ .Values.logFormat }}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports:
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
            - {name: metrics, containerPort: 8402}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # The API server goes on calling the webhook until it sees the endpoint go.
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson $values.resources }}
          securityContext:
            {{- include "rateio.securityContext" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/rateio, readOnly: true}
        - name: kube-scheduler
          {{- with .Values.kubeScheduler.image }}
          {{- if .repository }}
          image: {{ printf "%s:%s" .repository (required "kubeScheduler.image.tag must be your cluster's version, such as v1.32.4" .tag) | quote }}
          {{- else }}
          image: {{ include "rateio.image" $ | quote }}
          {{- end }}
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [kube-scheduler]
          args:
            - --config=/etc/rateio/kube-scheduler.yaml
            # Its port answers only the probes, which need no credentials.
            - --authentication-skip-lookup=true
            - --v={{ .Values.kubeScheduler.verbosity }}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          # With no readiness probe: the webhook does not depend on it.
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.kubeScheduler.resources }}
          securityContext:
            {{- include "rateio.securityContext" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/rateio, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rateio.selectorLabels" $self | nindent 6 }}
{{- end }}
