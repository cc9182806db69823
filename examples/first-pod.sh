# dryrack run --profile h100 --nodes 2 -- sh examples/first-pod.sh
set -eux
kubectl get nodes -L nvidia.com/gpu.product -L nvidia.com/gpu.count
kubectl apply -f "$(dirname "$0")/gpu-pod.yaml"
kubectl wait pod/hello-gpu --for=jsonpath='{.status.phase}'=Succeeded
kubectl logs hello-gpu
dryrack smoke --only cuda
