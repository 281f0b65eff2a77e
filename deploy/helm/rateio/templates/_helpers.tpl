{{/* Short enough for a component's name and a controller's suffixes to follow. */}}
{{- define "rateio.fullname" -}}
{{- ternary .Release.Name (printf "%s-rateio" .Release.Name) (contains "rateio" .Release.Name) | trunc 36 | trimSuffix "-" -}}
{{- end }}

{{/* The next four take (list $ "COMPONENT"). This one gives "rateio-scheduler". */}}
{{- define "rateio.name" -}}
{{ include "rateio.fullname" (first .) }}-{{ last . }}
{{- end }}

{{/* The component's service account, as the API server calls it. */}}
{{- define "rateio.user" -}}
system:serviceaccount:{{ (first .).Release.Namespace }}:{{ include "rateio.name" . }}
{{- end }}

{{- define "rateio.selectorLabels" -}}
app.kubernetes.io/name: rateio
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "rateio.labels" -}}
{{- $root := first . -}}
{{ include "rateio.selectorLabels" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "rateio.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list $ PORT). */}}
{{- define "rateio.scrapeAnnotations" -}}
{{- if (first .).Values.metrics.annotations -}}
prometheus.io/scrape: "true"
prometheus.io/port: {{ last . | quote }}
prometheus.io/path: /metrics
{{- end }}
{{- end }}

{{/* Of a container that needs no privilege. */}}
{{- define "rateio.securityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}
