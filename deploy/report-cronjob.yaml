# The weekly report. It talks only to Prometheus, so it gets no token and no RBAC.
# Set the image and BOOTFIT_PROMETHEUS. The Markdown goes to the job's log, the pages to the volume.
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
      backoffLimit: 1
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
              args: [report, --output, markdown, --out, /report]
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
          volumes:
            - name: report
              persistentVolumeClaim:
                claimName: bootfit-report
