# Trains on eight GPUs, on a Ray cluster that KubeRay 1.6 or later creates and deletes. Set the image and
# the URIs, then run `kubectl apply -f launch/ray_job.yaml`. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dlsm
spec:
  entrypoint: dlsm train s3://my-bucket/edges.parquet --out s3://my-bucket/run --workers 8 --device cuda
  backoffLimit: 2 # A retry resumes from the run's last checkpoint.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 600
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # The head prepares the graph and runs the driver, but no worker.
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray-head
              image: &image registry.example.com/dlsm:latest
              resources:
                limits: { cpu: "4", memory: 32Gi }
    workerGroupSpecs:
      - groupName: gpus
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: { cpu: "32", memory: 128Gi, nvidia.com/gpu: "4" }
