# The controller, for all namespaces. Set the image.
# For fewer: add -n arguments, and bind the role with a RoleBinding in each namespace instead.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bootfit-controller
  namespace: bootfit
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootfit-controller
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootfit-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: bootfit-controller
subjects:
  - kind: ServiceAccount
    name: bootfit-controller
    namespace: bootfit
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bootfit-controller
  namespace: bootfit
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bootfit-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bootfit-controller
    spec:
      serviceAccountName: bootfit-controller
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: registry.example.com/bootfit:0.1.0
          args: [controller, --listen, "0.0.0.0:8080"]
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
