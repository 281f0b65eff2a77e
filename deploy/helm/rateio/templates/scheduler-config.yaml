{{- if .Values.scheduler.enabled }}
{{- /* YAML reads a bare `off` as false. */}}
{{- $rules := deepCopy .Values.scheduler.config }}
{{- range $key, $value := $rules }}
{{- if kindIs "bool" $value }}{{ $_ := set $rules $key "off" }}{{ end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rateio.name" (list . "scheduler") }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" (list . "scheduler") | nindent 4 }}
data:
  rateio.yaml: |
    {{- toYaml $rules | nindent 4 }}
  kube-scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection:
      qps: {{ .Values.scheduler.apiQps }}
      burst: {{ .Values.scheduler.apiBurst }}
    leaderElection:
      leaderElect: true
      resourceName: rateio
      resourceNamespace: {{ .Release.Namespace | quote }}
    enableProfiling: false
    # Rateio has chosen the node already, so it must be among those offered.
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: rateio
        plugins:
          # Its trials know nothing of cards or quotas. Rateio evicts.
          postFilter:
            disabled: [{name: DefaultPreemption}]
        pluginConfig:
          # No node advertises these. They are not the extender's managedResources, because a pod
          # that asked for none of those would pass the extender by.
          - name: NodeResourcesFit
            args:
              ignoredResources:
                - rateio.dev/gpu-memory
                - rateio.dev/gpu-memory-milli
                - rateio.dev/gpu-compute
    extenders:
      - urlPrefix: http://127.0.0.1:8480
        filterVerb: filter
        bindVerb: bind
        nodeCacheCapable: true
        # A gang's members wait for each other in bind, for 5 minutes at most.
        httpTimeout: 6m
{{- end }}
