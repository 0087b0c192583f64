apiVersion: v1
kind: ConfigMap
metadata: {name: scheduler-config}
data:
  config.yaml: |
    {{- toYaml .Values.pluginConfig | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Values.scheduler.name }}
  labels: {component: scheduler}
spec:
  replicas: {{ .Values.scheduler.replicaCount }}
  selector: {matchLabels: {component: scheduler}}
  template:
    metadata: {labels: {component: scheduler}}
    spec:
      nodeSelector: {{ toJson .Values.scheduler.nodeSelector }}
      tolerations: {{ toJson .Values.scheduler.tolerations }}
      volumes: [{name: config, configMap: {name: scheduler-config}}]
      containers:
        - {name: scheduler, image: {{ .Values.scheduler.image | default "example.com/scheduler:latest" | quote }}}
