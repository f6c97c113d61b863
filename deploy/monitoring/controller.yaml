# Scrapes the controller, and alerts on it. Add the labels that your Prometheus' selectors ask for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: bootfit-controller
  namespace: bootfit
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bootfit-controller
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: bootfit-controller
  namespace: bootfit
spec:
  groups:
    - name: bootfit-controller
      rules:
        - alert: BootfitControllerDown
          expr: absent(bootfit_controller_pods)
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: The bootfit controller is down, so two-phase pods are neither shrunk nor grown.
        - alert: BootfitPodsKeepStartupSize
          expr: max(bootfit_controller_pods_overdue) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: '{{ $value }} pods keep their startup size past their time. Their Events say why.'
