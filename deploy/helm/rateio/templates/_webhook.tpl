{{/* CEL: whether the pod spec at this path has a GPU limit, in any form that the webhook reads. */}}
{{- define "rateio.hasGpuLimit" -}}
[{{ . }}.?containers.orValue([]), {{ . }}.?initContainers.orValue([])].exists(list, list.exists(c,
  [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts, amounts.exists(name,
    name.matches('^(rateio[.]dev/|nvidia[.]com/(gpu|mig-)|volcano[.]sh/vgpu-)') && amounts[name] != '0'))))
{{- end }}

{{/* CEL: whether the pod or pod template at this path asks for a GPU. */}}
{{- define "rateio.asksForGpu" -}}
(['gpu-fraction', 'gpu-memory'].exists(key, key in {{ . }}.?metadata.?annotations.orValue({})) ||
{{ include "rateio.hasGpuLimit" (print . ".spec") }})
{{- end }}

{{/* CEL: whether it names a scheduler that Rateio stands in for, or a gang. */}}
{{- define "rateio.asksForQueue" -}}
({{ . }}.spec.?schedulerName.orValue('') in ['rateio', 'kai-scheduler', 'hami-scheduler'] ||
['rateio.dev/gang', 'rateio.dev/gang-size'].exists(key, key in {{ . }}.?metadata.?annotations.orValue({})))
{{- end }}

{{/*
What every entry has. Takes (list $ "PATH"). The scheduler writes caBundle; since the chart never
names that field, an upgrade leaves it alone.
*/}}
{{- define "rateio.webhookEntry" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  {{- with $root.Values.webhook.url }}
  url: {{ printf "%s%s" (trimSuffix "/" .) (last $) | quote }}
  {{- else }}
  service:
    name: {{ include "rateio.name" (list $root "webhook") }}
    namespace: {{ $root.Release.Namespace }}
    path: {{ last . }}
    port: 443
  {{- end }}
{{- end }}
