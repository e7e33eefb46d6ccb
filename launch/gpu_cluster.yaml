# Up to eight GPUs on AWS, on two nodes that start when a job needs them. See docs/clusters.md.
cluster_name: dlsm
auth_mode: token
max_workers: 2
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # One zone, since the workers exchange embedding rows in every step.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # The head prepares graphs and runs drivers. With no CPUs to offer, it gets no worker.
  head:
    resources: { CPU: 0 }
    node_config:
      InstanceType: r6i.2xlarge
      # The current Deep Learning Base AMI. The locked torch is built for CUDA 13 and needs NVIDIA driver 580 or later.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 500, VolumeType: gp3 }
  gpus:
    min_workers: 0
    max_workers: 2
    resources: { CPU: 48, GPU: 4 }
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      # The profile that Ray creates for the head. Workers need it to reach S3.
      IamInstanceProfile: { Name: ray-autoscaler-v1 }

# Nodes hold the locked dependencies. Each job uploads the code.
file_mounts:
  ~/dlsm/pyproject.toml: pyproject.toml
  ~/dlsm/uv.lock: uv.lock
  ~/dlsm/.python-version: .python-version
cluster_synced_files: []

setup_commands:
  # Ray requires the same Python on every node, to the patch. A given uv release always installs the same one.
  - curl -LsSf https://astral.sh/uv/0.14.0/install.sh | sh
  - ~/.local/bin/uv sync --directory ~/dlsm --frozen --managed-python --no-dev --no-install-project --compile-bytecode
  - grep -q dlsm/.venv ~/.bashrc || echo 'export PATH="$HOME/dlsm/.venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands:
  - ~/.local/bin/uv pip install --python ~/dlsm/.venv boto3
