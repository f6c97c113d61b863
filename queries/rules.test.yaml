# promtool test rules queries/rules.test.yaml
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: the ratio counts running pods once, and leaves out finished and unscheduled ones
    interval: 1m
    input_series:
      - {series: 'kube_pod_container_resource_requests{namespace="shop",pod="a",container="app",resource="cpu",node="n",instance="1"}', values: 2x480}
      - {series: 'kube_pod_container_resource_requests{namespace="shop",pod="a",container="app",resource="cpu",node="n",instance="2"}', values: 2x480}
      - {series: 'kube_pod_container_resource_requests{namespace="shop",pod="a",container="app",resource="memory",node="n"}', values: 100x480}
      - {series: 'kube_pod_container_resource_requests{namespace="shop",pod="done",container="app",resource="cpu",node="n"}', values: 9x480}
      - {series: 'kube_pod_container_resource_requests{namespace="shop",pod="waiting",container="app",resource="cpu"}', values: 9x480}
      - {series: 'kube_pod_status_phase{namespace="shop",pod="a",phase="Running"}', values: 1x480}
      - {series: 'kube_pod_status_phase{namespace="shop",pod="done",phase="Running"}', values: 0x480}
      - {series: 'kube_pod_status_phase{namespace="shop",pod="waiting",phase="Pending"}', values: 1x480}
      - {series: 'container_cpu_usage_seconds_total{namespace="shop",pod="a",container="app"}', values: 6000+30x480}
      - {series: 'container_cpu_usage_seconds_total{namespace="shop",pod="a"}', values: 6000+30x480}
      - {series: 'container_memory_working_set_bytes{namespace="shop",pod="a",container="app"}', values: 200x480}
    promql_expr_test:
      - expr: round(namespace_resource:bootfit_request_usage:ratio1d, 0.5)
        eval_time: 8h
        exp_samples:
          - {labels: '{namespace="shop",resource="cpu"}', value: 4}
          - {labels: '{namespace="shop",resource="memory"}', value: 0.5}
    alert_rule_test:
      - {alertname: NamespaceOverRequested, eval_time: 5h, exp_alerts: []}
      - alertname: NamespaceOverRequested
        eval_time: 8h
        exp_alerts:
          - exp_labels: {namespace: shop, resource: cpu, severity: info}
            exp_annotations: {summary: shop requests 4.0 times the cpu that it uses.}
      - alertname: NamespaceUnderRequested
        eval_time: 8h
        exp_alerts:
          - exp_labels: {namespace: shop, resource: memory, severity: warning}
            exp_annotations: {summary: shop uses more memory than it requests.}

  - name: only young containers count as throttled boots
    interval: 1m
    input_series:
      - {series: 'kube_pod_container_state_started{namespace="shop",pod="young",container="app"}', values: 0x20}
      - {series: 'container_cpu_cfs_periods_total{namespace="shop",pod="young",container="app"}', values: 0+600x20}
      - {series: 'container_cpu_cfs_throttled_periods_total{namespace="shop",pod="young",container="app"}', values: 0+300x20}
      - {series: 'kube_pod_container_state_started{namespace="data",pod="old",container="app"}', values: -9000+0x20}
      - {series: 'container_cpu_cfs_periods_total{namespace="data",pod="old",container="app"}', values: 0+600x20}
      - {series: 'container_cpu_cfs_throttled_periods_total{namespace="data",pod="old",container="app"}', values: 0+600x20}
    promql_expr_test:
      - expr: namespace:bootfit_young_throttled:ratio_rate2m
        eval_time: 3m
        exp_samples:
          - {labels: 'namespace:bootfit_young_throttled:ratio_rate2m{namespace="shop"}', value: 0.5}
    alert_rule_test:
      - alertname: YoungContainersThrottled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: shop, severity: warning}
            exp_annotations: {summary: Containers in shop are throttled while they boot. Run bootfit audit.}
