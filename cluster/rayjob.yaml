# The paper's meta-training on 4 GPUs, under KubeRay 1.6 or later. Fill in the capitals, then see docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pcoc
spec:
  entrypoint: >-
    pcoc meta-train --preset paper --run-name paper --device cuda --workers 4 --autoscale
    --data s3://YOUR_BUCKET/stores/mini-imagenet --storage s3://YOUR_BUCKET/pcoc
  backoffLimit: 2 # A retry resumes from the checkpoint in the bucket.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {}
      template:
        metadata: &pod
          labels: {app: pcoc}
        spec:
          containers:
            - name: head
              image: &image YOUR_REGISTRY/pcoc:latest
              envFrom: &environment
                - secretRef: {name: pcoc} # MLFLOW_TRACKING_URI and the bucket's credentials.
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata: *pod
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *environment
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
---
# Only this namespace's pods and the KubeRay operator may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pcoc
spec:
  podSelector:
    matchLabels: {app: pcoc}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
