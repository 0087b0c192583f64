# For `promtool test rules`. Each rule has a host that must fire it, and hosts that must not.
rule_files: [../../../recipes/monitor/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'nemo_numa_gpu_processes{instance="a",gpu="0",hpc_job="1",user="ann",partition="trial",state="misplaced",holds_gpu="true"}', values: 1x60}
      - {series: 'nemo_numa_gpu_processes{instance="a",gpu="1",hpc_job="1",user="ann",partition="trial",state="misplaced",holds_gpu="true"}', values: 1x60}
      - {series: 'nemo_numa_gpu_processes{instance="b",namespace="vision",pod="train-0",state="misplaced",holds_gpu="true"}', values: 1x60}
      - {series: 'nemo_numa_gpu_processes{instance="c",user="bo",state="misplaced",holds_gpu="true"}', values: 1x60}
      - {series: 'nemo_numa_gpu_processes{instance="cpu-job",state="misplaced",holds_gpu="false"}', values: 1x60}
      - {series: 'nemo_numa_gpu_processes{instance="roams",state="unbound",holds_gpu="true"}', values: 1x60}
      - {series: 'nemo_numa_gpu_processes{instance="moved",state="misplaced",holds_gpu="true"}', values: 1x5 0x55}
    alert_rule_test:
      - {alertname: GpuProcessMisplaced, eval_time: 4m}
      - alertname: GpuProcessMisplaced
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, hpc_job: "1", user: ann, partition: trial}
            exp_annotations:
              summary: Job 1 of ann has a process on a that is held away from its GPU.
              description: &audit Run nemo-numa audit on that host for the cause and the remedy.
          - exp_labels: {severity: warning, instance: b, namespace: vision, pod: train-0}
            exp_annotations:
              summary: Pod vision/train-0 has a process on b that is held away from its GPU.
              description: *audit
          - exp_labels: {severity: warning, instance: c, user: bo}
            exp_annotations:
              summary: A program of bo has a process on c that is held away from its GPU.
              description: *audit

  - interval: 1m
    input_series:
      - {series: 'nemo_numa_remote_memory_bytes{instance="a",hpc_job="1",user="ann",holds_gpu="true"}', values: 6442450944x60}
      - {series: 'nemo_numa_memory_bytes{instance="a",hpc_job="1",user="ann",holds_gpu="true"}', values: 8000000000x60}
      - {series: 'nemo_numa_remote_memory_bytes{instance="mostly-local",holds_gpu="true"}', values: 6442450944x60}
      - {series: 'nemo_numa_memory_bytes{instance="mostly-local",holds_gpu="true"}', values: 80000000000x60}
      - {series: 'nemo_numa_remote_memory_bytes{instance="small",holds_gpu="true"}', values: 9000000x60}
      - {series: 'nemo_numa_memory_bytes{instance="small",holds_gpu="true"}', values: 9000000x60}
    alert_rule_test:
      - alertname: GpuProcessMemoryRemote
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, hpc_job: "1", user: ann}
            exp_annotations:
              summary: Job 1 of ann has 6GiB of memory on a that is far from its GPUs.
              description: Bind the job before it fills its memory, and check that its NUMA nodes have room.

  - interval: 1m
    input_series:
      - {series: 'nemo_numa_host_finding{instance="a",code="narrow-link"}', values: 1x60}
      - {series: 'nemo_numa_host_finding{instance="a",code="numa-balancing"}', values: 1x60}
      - {series: 'nemo_numa_collection_success{instance="a"}', values: 0x60}
      - {series: 'nemo_numa_sees_host_pids{instance="in-a-container"}', values: 0x60}
      - {series: 'nemo_numa_collection_success{instance="recovered"}', values: 0x3 1x57}
    alert_rule_test:
      - alertname: GpuHostFinding
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, code: narrow-link}
            exp_annotations:
              summary: a has the finding narrow-link.
              description: Run nemo-numa audit or nemo-numa check on that host for the numbers and the remedy.
      - alertname: NumaMonitorFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The monitor on a can't see all GPU processes.
              description: &log The monitor's log has the cause and the remedy.
          - exp_labels: {severity: warning, instance: in-a-container}
            exp_annotations:
              summary: The monitor on in-a-container can't see all GPU processes.
              description: *log

  - interval: 1m
    input_series:
      - {series: 'up{instance="down",job="nemo-numa"}', values: 0x60}
      - {series: 'nemo_numa_collection_timestamp_seconds{instance="stale"}', values: 0x60}
      - {series: 'up{instance="full-disk",job="node"}', values: 1x60}
      - {series: 'nemo_numa_collection_success{instance="full-disk"}', values: 1x5 stale}
      - {series: 'nemo_numa_collection_success{instance="retired"}', values: 1x5 stale}
      - {series: 'up{instance="healthy",job="nemo-numa"}', values: 1x60}
      - {series: 'nemo_numa_collection_success{instance="healthy"}', values: 1x60}
      - {series: 'nemo_numa_collection_timestamp_seconds{instance="healthy"}', values: 0+60x60}
    alert_rule_test:
      - alertname: NumaMonitorSilent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: down, job: nemo-numa}
            exp_annotations:
              summary: The monitor on down has stopped reporting.
              description: &remedy Check that the monitor runs, and that its disk has room.
          - exp_labels: {severity: warning, instance: stale}
            exp_annotations: {summary: The monitor on stale has stopped reporting., description: *remedy}
          - exp_labels: {severity: warning, instance: full-disk}
            exp_annotations: {summary: The monitor on full-disk has stopped reporting., description: *remedy}
