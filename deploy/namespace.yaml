apiVersion: v1
kind: Namespace
metadata:
  name: bootfit
  labels:
    pod-security.kubernetes.io/enforce: restricted
