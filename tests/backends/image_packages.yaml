# The packages of torch and NVIDIA in the images that our users' services start by default. pip may replace any other.
# With `own_build`, torch links the system's CUDA and asks for no other package.

# Trainer 2.2 and 2.3. These images install torch's default wheels, so the lists are those wheels' dependencies.
pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime:
  packages: >-
    cuda-bindings==12.9.4 cuda-pathfinder==1.10.2 nvidia-cublas-cu12==12.8.4.1 nvidia-cuda-cupti-cu12==12.8.90
    nvidia-cuda-nvrtc-cu12==12.8.93 nvidia-cuda-runtime-cu12==12.8.90 nvidia-cudnn-cu12==9.10.2.21
    nvidia-cufft-cu12==11.3.3.83 nvidia-cufile-cu12==1.13.1.3 nvidia-curand-cu12==10.3.9.90
    nvidia-cusolver-cu12==11.7.3.90 nvidia-cusparse-cu12==12.5.8.93 nvidia-cusparselt-cu12==0.7.1
    nvidia-nccl-cu12==2.27.5 nvidia-nvjitlink-cu12==12.8.93 nvidia-nvshmem-cu12==3.4.5 nvidia-nvtx-cu12==12.8.90
    torch==2.10.0 torchaudio==2.10.0 torchvision==0.25.0 triton==3.6.0
pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime:
  vllm: "0.28"
  packages: >-
    cuda-bindings==13.5.1 cuda-pathfinder==1.10.2 cuda-toolkit==13.0.3.0 nvidia-cublas==13.1.1.3
    nvidia-cuda-cupti==13.0.85 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cudnn-cu13==9.20.0.48
    nvidia-cufft==12.0.0.61 nvidia-cufile==1.15.1.6 nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66
    nvidia-cusparse==12.6.3.3 nvidia-cusparselt-cu13==0.8.1 nvidia-nccl-cu13==2.29.7 nvidia-nvjitlink==13.5.79
    nvidia-nvshmem-cu13==3.4.5 nvidia-nvtx==13.0.85 torch==2.13.0 torchaudio==2.11.1 torchvision==0.28.0 triton==3.7.1

# From the lock files in opendatahub-io/distributed-workloads, images/universal/training.
quay.io/opendatahub/odh-th06-cuda130-torch210-py312:odh-3.5-ea1:
  own_build: true
  packages: torch==2.10.0 torchao==0.17.0+git torchvision==0.25.0 triton==3.6.0
quay.io/opendatahub/odh-th-torch-cuda-py312:odh-stable:
  own_build: true
  vllm: "0.26"
  packages: >-
    cuda-bindings==13.0.3 cuda-pathfinder==1.5.6 cuda-python==13.0.3 cuda-tile==1.5.0 nvidia-cudnn-frontend==1.18.0
    nvidia-cutlass-dsl==4.5.2 nvidia-cutlass-dsl-libs-base==4.5.2 nvidia-ml-py==13.610.43 torch==2.11.0
    torch-c-dlpack-ext==0.1.5 torchao==0.17.0+git torchaudio==2.11.0 torchvision==0.26.0 triton==3.6.0

# SageMaker's default, from docker/pytorch/2.13/cuda/uv.lock in aws/deep-learning-containers, without the tags +cu130.
pytorch:2.13-cu133-amzn2023-sagemaker:
  vllm: "0.28"
  packages: >-
    cuda-bindings==13.2.0 cuda-pathfinder==1.4.3 cuda-toolkit==13.0.3.0 nvidia-cublas==13.1.1.3
    nvidia-cuda-cupti==13.0.85 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cudnn-cu13==9.20.0.48
    nvidia-cufft==12.0.0.61 nvidia-cufile==1.15.1.6 nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66
    nvidia-cusparse==12.6.3.3 nvidia-cusparselt-cu13==0.8.1 nvidia-nccl-cu13==2.29.7 nvidia-nvjitlink==13.0.88
    nvidia-nvshmem-cu13==3.4.5 nvidia-nvtx==13.0.85 torch==2.13.0 torchaudio==2.11.0 torchvision==0.28.0 triton==3.7.1
