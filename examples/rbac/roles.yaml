# The rights that nodepools needs in a cluster. docs/permissions.md says what each is for.
# Apply this as an administrator, and put each identity in one of the two groups.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodepools-read}
rules:
  - apiGroups: [""]
    resources: [nodes, namespaces, pods, replicationcontrollers, persistentvolumes, persistentvolumeclaims, limitranges]
    verbs: [get, list]
  - {apiGroups: [""], resources: [resourcequotas], verbs: [get, list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list]}
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [get, list]}
  - {apiGroups: [karpenter.k8s.aws], resources: [ec2nodeclasses], verbs: [get, list]}
  - {apiGroups: [karpenter.azure.com], resources: [aksnodeclasses], verbs: [get, list]}
  - {apiGroups: [longhorn.io], resources: [settings], verbs: [get, list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers], verbs: [get, list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodepools-drain}
rules:
  - {apiGroups: [""], resources: [nodes, pods, replicationcontrollers, persistentvolumeclaims], verbs: [watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodepools-fence, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodepools-read}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodepools-read}
subjects:
  - {kind: Group, name: "nodepools:reviewers"}
  - {kind: Group, name: "nodepools:deployers"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodepools-drain}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodepools-drain}
subjects:
  - {kind: Group, name: "nodepools:deployers"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodepools-fence, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodepools-fence}
subjects:
  - {kind: Group, name: "nodepools:deployers"}
