apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-updater
spec:
  selector: {matchLabels: {role: topology-updater}}
  template:
    metadata: {labels: {role: topology-updater}}
    spec:
      nodeSelector: {{ toJson .Values.topologyUpdater.nodeSelector }}
      tolerations: {{ toJson .Values.topologyUpdater.tolerations }}
      {{- with .Values.topologyUpdater.kubeletConfigPath }}
      volumes: [{name: kubelet-config, hostPath: {path: {{ toJson . }}}}]
      {{- end }}
      containers:
        - {name: updater, image: example.com/updater:1, args: [{{ .Values.topologyUpdater.updateInterval }}]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-{{ .Chart.Name }}-topology-updater
