# A CPU head and up to 8 GPU workers on AWS. Fill in the capitals, then see docs/clusters.md.
cluster_name: pcoc
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true # No public addresses: launch from inside the VPC or through a VPN.

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/pcoc:latest # Built from cluster/Dockerfile.
  container_name: pcoc
  run_options:
    - --ulimit nofile=65536:65536
    - --env MLFLOW_TRACKING_URI=http://YOUR_MLFLOW_HOST:5000
  worker_run_options:
    - --env NVIDIA_VISIBLE_DEVICES=all
    - --env NVIDIA_DRIVER_CAPABILITIES=compute,utility

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &node
      InstanceType: m6i.2xlarge
      ImageId: YOUR_AMI # One with Docker and the NVIDIA container toolkit.
      SubnetIds: [YOUR_PRIVATE_SUBNET]
      # Open to itself, and to SSH from your network. The group that Ray would make opens SSH to all.
      SecurityGroupIds: [YOUR_GROUP]
      IamInstanceProfile: {Name: YOUR_PROFILE} # May use your bucket and registry and, on the head, launch workers.
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *node
      InstanceType: g5.2xlarge

# Runs on each host before the image is pulled. This is for ECR; remove it for a public registry.
initialization_commands:
  - aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin YOUR_REGISTRY
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
