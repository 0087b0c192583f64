apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: numatopologies.nodeinfo.volcano.sh
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: nodeinfo.volcano.sh
  scope: Cluster
  names: {kind: Numatopology, plural: numatopologies}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
