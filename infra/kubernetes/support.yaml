apiVersion: v1
kind: Service
metadata: { name: surtitle }
spec:
  selector: { app: surtitle, stage: gateway }
  ports: [{ name: http, port: 80, targetPort: http }]
---
# The shared cache of converted models. On a cache hit, a new pod is ready in seconds.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: surtitle-cache }
spec:
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 30Gi } }
---
apiVersion: batch/v1
kind: CronJob
metadata: { name: surtitle-flywheel }
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: OnFailure
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext: { runAsNonRoot: true, fsGroup: 10001 }
          containers:
            - name: surtitle
              image: surtitle
              # Exit codes 3 (model rejected) and 4 (too little data) must not fail the job.
              command: [sh, -c, 'surtitle flywheel run --format json; case $? in 0|3|4) ;; *) exit 1;; esac']
              envFrom: [{ configMapRef: { name: surtitle } }, { secretRef: { name: surtitle } }]
              resources: { requests: { cpu: 4, memory: 8Gi } }
              securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
              volumeMounts: [{ name: cache, mountPath: /cache }, { name: work, mountPath: /data }]
          volumes:
            - { name: cache, persistentVolumeClaim: { claimName: surtitle-cache } }
            - { name: work, emptyDir: {} }
