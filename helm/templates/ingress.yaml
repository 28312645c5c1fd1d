{{- if .Values.ingress.enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "embed.name" . }}
  labels: {{- include "embed.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $.Values.ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote .Values.ingress.host }}
      http:
        # Not /metrics, which needs no key.
        paths:
          {{- range list "/v1" "/v2" "/console" "/readyz" }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service: {name: {{ include "embed.name" $ }}, port: {name: http}}
          {{- end }}
{{- end }}
