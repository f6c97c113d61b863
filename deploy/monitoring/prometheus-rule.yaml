# queries/rules.yaml for the Prometheus Operator. Add the labels that your Prometheus' ruleSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: bootfit
  namespace: bootfit
spec:
  groups:
    - name: bootfit
      interval: 1m
      rules:
        # Scheduled, unfinished pods. max() drops the copies that a second scraper makes.
        # Init containers are left out, so this can be a little under the report's figure.
        - record: namespace_resource:bootfit_requests:sum
          expr: |
            sum by (namespace, resource) (
              max by (namespace, pod, container, resource) (kube_pod_container_resource_requests{resource=~"cpu|memory", node!=""})
              and on (namespace, pod) (kube_pod_status_phase{phase=~"Pending|Running"} == 1)
            )
        - record: namespace_resource:bootfit_usage:sum
          labels:
            resource: cpu
          expr: |
            sum by (namespace) (
              max by (namespace, pod, container) (rate(container_cpu_usage_seconds_total{container!="", container!="POD"}[5m]))
            )
        # max() also keeps a restarted container's dead series from counting twice.
        - record: namespace_resource:bootfit_usage:sum
          labels:
            resource: memory
          expr: |
            sum by (namespace) (
              max by (namespace, pod, container) (container_memory_working_set_bytes{container!="", container!="POD"})
            )
        - record: namespace_resource:bootfit_request_usage:ratio1d
          expr: |
            sum_over_time(namespace_resource:bootfit_requests:sum[1d])
            / (sum_over_time(namespace_resource:bootfit_usage:sum[1d]) > 0)
        # Containers in their first five minutes. There is no series where none of them has a CPU limit.
        - record: namespace:bootfit_young_throttled:ratio_rate2m
          expr: |
            sum by (namespace) (
              max by (namespace, pod, container) (rate(container_cpu_cfs_throttled_periods_total{container!=""}[2m]))
              and on (namespace, pod, container) (time() - kube_pod_container_state_started < 300)
            )
            / (sum by (namespace) (
              max by (namespace, pod, container) (rate(container_cpu_cfs_periods_total{container!=""}[2m]))
              and on (namespace, pod, container) (time() - kube_pod_container_state_started < 300)
            ) > 0)

        - alert: NamespaceOverRequested
          expr: namespace_resource:bootfit_request_usage:ratio1d > 3
          for: 6h
          labels:
            severity: info
          annotations:
            summary: '{{ $labels.namespace }} requests {{ $value | printf "%.1f" }} times the {{ $labels.resource }} that it uses.'
        - alert: NamespaceUnderRequested
          expr: namespace_resource:bootfit_request_usage:ratio1d < 1
          for: 6h
          labels:
            severity: warning
          annotations:
            summary: '{{ $labels.namespace }} uses more {{ $labels.resource }} than it requests.'
        - alert: YoungContainersThrottled
          expr: avg_over_time(namespace:bootfit_young_throttled:ratio_rate2m[1h]) > 0.25
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: 'Containers in {{ $labels.namespace }} are throttled while they boot. Run bootfit audit.'
