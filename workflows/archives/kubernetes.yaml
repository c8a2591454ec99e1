# A scheduler, GPU workers and one batch. Push the Dockerfile's image, put its name below, and:
#
#   kubectl create secret generic rsmap --from-env-file=aws.env
#   kubectl create configmap rsmap --from-file=job.toml=stac_search.toml
#   kubectl apply -f kubernetes.yaml
#
# Change the batch's -o to a bucket of yours. `kubectl delete -f` frees the GPUs afterwards.

apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: rsmap }
spec:
  # A scheduler runs any code that it is sent, so only these pods may reach each other.
  podSelector: { matchLabels: { app: rsmap } }
  ingress: [{ from: [{ podSelector: { matchLabels: { app: rsmap } } }] }]
---
apiVersion: v1
kind: Service
metadata: { name: rsmap-scheduler }
spec:
  selector: { app: rsmap, role: scheduler }
  ports: [{ port: 8786 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: rsmap-scheduler }
spec:
  selector: { matchLabels: { app: rsmap, role: scheduler } }
  template:
    metadata: { labels: { app: rsmap, role: scheduler } }
    spec:
      containers:
        - name: scheduler
          image: rsmap
          command: [dask, scheduler, --no-dashboard]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: rsmap-workers }
spec:
  replicas: 2
  selector: { matchLabels: { app: rsmap, role: worker } }
  template:
    metadata: { labels: { app: rsmap, role: worker } }
    spec:
      containers:
        - name: worker
          image: rsmap
          command: [dask, worker, "tcp://rsmap-scheduler:8786", --nthreads=8, --no-dashboard]
          envFrom: [{ secretRef: { name: rsmap } }]
          resources: { limits: { cpu: 8, memory: 12Gi, nvidia.com/gpu: 1 } }
---
apiVersion: batch/v1
kind: Job
metadata: { name: rsmap-batch }
spec:
  backoffLimit: 4 # each new try waits out the last one's lease, and does only what is left
  template:
    metadata: { labels: { app: rsmap, role: batch } }
    spec:
      restartPolicy: OnFailure
      containers:
        - name: batch
          image: rsmap
          command: [rsmap, batch, /job/job.toml, -o, "s3://my-bucket/maps", --scheduler, "tcp://rsmap-scheduler:8786"]
          envFrom: [{ secretRef: { name: rsmap } }]
          volumeMounts: [{ name: job, mountPath: /job }]
          resources: { limits: { cpu: 4, memory: 12Gi } }
      volumes: [{ name: job, configMap: { name: rsmap } }]
