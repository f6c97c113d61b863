# The weekly report. It does not talk to the API server, so it gets no token and no RBAC.
# Set the image and BOOTFIT_PROMETHEUS. The Markdown goes to the job's log, the pages and the history to the volume.
# To post digests, make the Secret bootfit-report with BOOTFIT_SEND=true and the BOOTFIT_WEBHOOK variables.
apiVersion: v1
kind: ConfigMap
metadata:
  name: bootfit-report
  namespace: bootfit
data:
  bootfit.toml: |
    [report]
    # team_label = "team"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bootfit-report
  namespace: bootfit
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: bootfit-report
  namespace: bootfit
spec:
  schedule: "17 6 * * 1"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A second try would post the digests that did arrive again.
      backoffLimit: 0
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            fsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: report
              image: registry.example.com/bootfit:0.1.0
              args: [report, --output, markdown, --out, /report, --keep-history, --config, /config/bootfit.toml]
              envFrom:
                - secretRef:
                    name: bootfit-report
                    optional: true
              env:
                - name: BOOTFIT_PROMETHEUS
                  value: http://prometheus-operated.monitoring:9090
              resources:
                requests:
                  cpu: 500m
                  memory: 512Mi
                limits:
                  memory: 1Gi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: report
                  mountPath: /report
                - name: config
                  mountPath: /config
          volumes:
            - name: config
              configMap:
                name: bootfit-report
            - name: report
              persistentVolumeClaim:
                claimName: bootfit-report
