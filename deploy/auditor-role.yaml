# What `audit --live` and `patch --live` read. Bind it to whoever runs them.
# A ValidatingAdmissionPolicy's parameters need list on their own kind too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootfit-auditor
rules:
  - apiGroups: [""]
    resources: [resourcequotas, limitranges, namespaces]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings, mutatingadmissionpolicies]
    verbs: [list]
  - apiGroups: [kyverno.io, policies.kyverno.io, constraints.gatekeeper.sh, templates.gatekeeper.sh, mutations.gatekeeper.sh]
    resources: ["*"]
    verbs: [list]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list]
