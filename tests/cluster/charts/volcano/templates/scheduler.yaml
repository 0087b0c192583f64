apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-config}
data:
  scheduler.conf: {{ toJson .Values.custom.scheduler_config_override }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-scheduler
  labels: {app: volcano-scheduler}
spec:
  selector: {matchLabels: {app: volcano-scheduler}}
  template:
    metadata: {labels: {app: volcano-scheduler}}
    spec:
      volumes: [{name: config, configMap: {name: volcano-config}}]
      containers: [{name: scheduler, image: example.com/volcano:1}]
