# One Deployment for each stage. pod.yaml adds the shared pod specification.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surtitle-gateway
  labels: &labels { app: surtitle, stage: gateway }
spec:
  replicas: 2
  selector: { matchLabels: *labels }
  template:
    metadata: { labels: *labels }
    spec:
      containers:
        - name: surtitle
          args: [serve, --stage, gateway]
          env: [{ name: SURTITLE_THREADS, value: "1" }]
          resources: { requests: { cpu: 1, memory: 512Mi } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surtitle-asr
  labels: &labels { app: surtitle, stage: asr }
spec:
  selector: { matchLabels: *labels }
  template:
    metadata: { labels: *labels }
    spec:
      containers:
        - name: surtitle
          args: [serve, --stage, asr]
          env: [{ name: SURTITLE_THREADS, value: "4" }]
          resources: { requests: { cpu: 4, memory: 4Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surtitle-translation
  labels: &labels { app: surtitle, stage: translation }
spec:
  selector: { matchLabels: *labels }
  template:
    metadata: { labels: *labels }
    spec:
      containers:
        - name: surtitle
          args: [serve, --stage, translation]
          env: [{ name: SURTITLE_THREADS, value: "2" }]
          resources: { requests: { cpu: 2, memory: 3Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surtitle-alignment
  labels: &labels { app: surtitle, stage: alignment }
spec:
  selector: { matchLabels: *labels }
  template:
    metadata: { labels: *labels }
    spec:
      containers:
        - name: surtitle
          args: [serve, --stage, alignment]
          env: [{ name: SURTITLE_THREADS, value: "1" }]
          resources: { requests: { cpu: 1, memory: 2Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surtitle-subtitles
  labels: &labels { app: surtitle, stage: subtitles }
spec:
  selector: { matchLabels: *labels }
  template:
    metadata: { labels: *labels }
    spec:
      containers:
        - name: surtitle
          args: [serve, --stage, subtitles]
          env: [{ name: SURTITLE_THREADS, value: "1" }]
          resources: { requests: { cpu: 0.5, memory: 512Mi } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surtitle-fillers
  labels: &labels { app: surtitle, stage: fillers }
spec:
  selector: { matchLabels: *labels }
  template:
    metadata: { labels: *labels }
    spec:
      containers:
        - name: surtitle
          args: [serve, --stage, fillers]
          env: [{ name: SURTITLE_THREADS, value: "1" }]
          resources: { requests: { cpu: 0.5, memory: 2Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surtitle-feedback
  labels: &labels { app: surtitle, stage: feedback }
spec:
  selector: { matchLabels: *labels }
  template:
    metadata: { labels: *labels }
    spec:
      containers:
        - name: surtitle
          args: [serve, --stage, feedback]
          env: [{ name: SURTITLE_THREADS, value: "1" }]
          resources: { requests: { cpu: 0.25, memory: 512Mi } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: surtitle-sink
  labels: &labels { app: surtitle, stage: sink }
spec:
  replicas: 1
  selector: { matchLabels: *labels }
  template:
    metadata: { labels: *labels }
    spec:
      containers:
        - name: surtitle
          args: [serve, --stage, sink]
          env: [{ name: SURTITLE_THREADS, value: "1" }]
          resources: { requests: { cpu: 0.5, memory: 1Gi } }
