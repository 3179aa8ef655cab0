{{- $paths := dict "web" "web" "api" (printf "api/overlays/%s" .Values.stage) "worker" "worker" }}
{{- range $name, $path := $paths }}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: {{ $.Values.stage }}-{{ $name }}
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: {{ quote $.Values.repoURL }}
    targetRevision: {{ quote $.Values.revision }}
    path: {{ $path }}
    {{- if eq $name "worker" }}
    helm:
      valuesObject:
        replicas: {{ $.Values.workers }}
    {{- end }}
  destination:
    server: https://kubernetes.default.svc
    namespace: {{ $.Values.stage }}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
{{- end }}
