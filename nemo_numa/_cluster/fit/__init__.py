"""What the scheduler and the kubelet of each node will do with a pod."""
