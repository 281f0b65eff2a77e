{{/* The Secret whose `key` the gateway shows to the replicas. */}}
{{- define "rateio.gateway.secret" -}}
{{ .Values.pool.gateway.secret | default (include "rateio.name" (list . "gateway")) }}
{{- end }}

{{/* The gateway's rateio.yaml: who may ask for what, and where the replicas are. */}}
{{- define "rateio.gateway.config" -}}
{{- $pool := .Values.pool }}
{{- $given := deepCopy $pool.config }}
{{- $config := pick $given "admin_keys" "metrics_keys" "billing" "floor" "limits" "tls" "tracing" "tenants" }}
{{- $_ := set $config "state" "/var/lib/rateio" }}
{{- range $name, $tenant := $config.tenants }}
{{- $own := omit $tenant "isolation" "devices" "quota" }}
{{- with omit ($tenant.quota | default dict) "memory" }}{{ $_ := set $own "quota" . }}{{ end }}
{{- $_ := set $config.tenants $name $own }}
{{- end }}
{{- $replicas := printf "%s-replicas" (include "rateio.name" (list . "pool")) }}
{{- $upstream := dict "protocol" "rateio" "urls" (list (printf "http://%s.%s.svc:8000" $replicas .Release.Namespace)) "each_address" true "names_tenants" true "passes_versions" true "key" "file:/etc/rateio/gateway/key" }}
{{- /* The usual price is that of the replicas' devices, and not of the gateway's own CPU. */}}
{{- $billing := $given.billing | default dict }}
{{- $usual := $billing.price_per_hour | default 0 }}
{{- $_ = unset $billing "price_per_hour" }}
{{- $price := 0.0 }}
{{- range $given.devices | default (list dict) }}
{{- $price = addf $price (dig "price_per_hour" $usual (. | default dict)) }}
{{- end }}
{{- if $price }}{{ $_ := set $upstream "price_per_hour" $price }}{{ end }}
{{- $upstream = merge (deepCopy $pool.gateway.upstream) $upstream }}
{{- $settings := $given.models | default dict }}
{{- $models := dict }}
{{- range concat (keys $settings) $pool.gateway.models }}
{{- $own := pick (get $settings . | default dict) "tenants" "class" "slo" "timeout" "overload" "max_queue" }}
{{- $_ := set $models . (set $own "upstream" $upstream) }}
{{- end }}
{{- if not $models }}
{{- fail "the gateway knows no models; list the repository's in pool.gateway.models" }}
{{- end }}
{{- toPrettyJson (set $config "models" $models) }}
{{- end }}

{{/* Changes a replica's rateio.yaml, so that only the gateway lets requests in and counts them. */}}
{{- define "rateio.gateway.behind" -}}
{{- $tenants := dict }}
{{- range $name, $tenant := .tenants | default (dict "default" dict) }}
{{- $own := omit $tenant "keys" "anonymous" "quota" }}
{{- with pick ($tenant.quota | default dict) "memory" }}{{ $_ := set $own "quota" . }}{{ end }}
{{- $_ := set $tenants $name $own }}
{{- end }}
{{- $_ := set . "tenants" $tenants }}
{{- $_ = set . "gateway_keys" (list "file:/etc/rateio/gateway/key") }}
{{- $_ = unset . "tls" }}
{{- end }}
