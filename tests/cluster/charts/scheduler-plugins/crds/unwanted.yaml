# Upstream ships CRDs that we must not install.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.example.com
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: example.com
  scope: Cluster
  names: {kind: PodGroup, plural: podgroups}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
