# A patch that kustomization.yaml applies to every Deployment.
apiVersion: apps/v1
kind: Deployment
metadata: { name: every-stage }
spec:
  template:
    metadata:
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      # Service links would set variables such as SURTITLE_PORT, which override Surtitle's settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: surtitle
          image: surtitle
          envFrom: [{ configMapRef: { name: surtitle } }, { secretRef: { name: surtitle } }]
          ports: [{ name: http, containerPort: 8000 }]
          startupProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 5, failureThreshold: 180 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 5 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: cache, mountPath: /cache }]
      volumes: [{ name: cache, persistentVolumeClaim: { claimName: surtitle-cache } }]
