# PENCIL on Clothing1M under KubeRay 1.6 or later. Set the image and the bucket, then:
#   kubectl create secret generic distlnl-s3 --from-env-file=s3.env
#   kubectl apply -f launch/rayjob.yaml
# s3.env holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, off AWS, AWS_ENDPOINT_URL.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distlnl-clothing1m
spec:
  # A retry gets a new cluster, and resumes from the last commit under the same --out.
  entrypoint: >-
    python -m distlnl train s3://BUCKET/clothing1m --out s3://BUCKET/runs/clothing1m
    --config clothing1m --workers 4
  backoffLimit: 3
  activeDeadlineSeconds: 172800
  shutdownAfterJobFinishes: true
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "120"
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: head
              image: &image REGISTRY/distlnl:gpu
              envFrom: &keys
                - secretRef: {name: distlnl-s3}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                env:
                  - {name: DISTLNL_CACHE, value: /cache}
                  - {name: DISTLNL_CACHE_GB, value: "40"}
                resources:
                  limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: cache, mountPath: /cache}
            volumes:
              - name: cache
                emptyDir: {sizeLimit: 60Gi}
