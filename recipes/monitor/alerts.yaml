# Alert rules for `nemo-numa monitor`. Name this file under rule_files, or use it as the spec of a PrometheusRule.
groups:
  - name: nemo-numa
    rules:
      - alert: GpuProcessMisplaced
        expr: >-
          sum by (instance, namespace, pod, hpc_job, user, partition, account)
          (nemo_numa_gpu_processes{state="misplaced", holds_gpu="true"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if $labels.pod }}Pod {{ $labels.namespace }}/{{ $labels.pod }}
            {{- else if $labels.hpc_job }}Job {{ $labels.hpc_job }} of {{ $labels.user }}
            {{- else }}A program of {{ $labels.user }}{{ end }}
            has a process on {{ $labels.instance }} that is held away from its GPU.
          description: Run nemo-numa audit on that host for the cause and the remedy.

      - alert: GpuProcessMemoryRemote
        # Over half of the memory, and over 1 GiB. The wait spans two readings of the memory.
        expr: >-
          sum by (instance, namespace, pod, hpc_job, user, partition, account)
          (nemo_numa_remote_memory_bytes{holds_gpu="true"}) > 2^30
          > sum by (instance, namespace, pod, hpc_job, user, partition, account)
          (nemo_numa_memory_bytes{holds_gpu="true"}) / 2
        for: 30m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ if $labels.pod }}Pod {{ $labels.namespace }}/{{ $labels.pod }}
            {{- else if $labels.hpc_job }}Job {{ $labels.hpc_job }} of {{ $labels.user }}
            {{- else }}A program of {{ $labels.user }}{{ end }}
            has {{ $value | humanize1024 }}B of memory on {{ $labels.instance }} that is far from its GPUs.
          description: Bind the job before it fills its memory, and check that its NUMA nodes have room.

      - alert: GpuHostFinding
        # Automatic balancing is most kernels' default, so it would page for every unbound job.
        expr: nemo_numa_host_finding{code!="numa-balancing"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has the finding {{ $labels.code }}."
          description: Run nemo-numa audit or nemo-numa check on that host for the numbers and the remedy.

      - alert: NumaMonitorFailing
        expr: nemo_numa_collection_success == 0 or nemo_numa_sees_host_pids == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The monitor on {{ $labels.instance }} can't see all GPU processes.
          description: The monitor's log has the cause and the remedy.

      - alert: NumaMonitorSilent
        # The monitor is down; or its textfile is no longer renewed; or its textfile has gone from a host that is up.
        expr: >-
          up{job="nemo-numa"} == 0
          or time() - nemo_numa_collection_timestamp_seconds > 600
          or (max by (instance) (last_over_time(nemo_numa_collection_success[1h]))
          unless on (instance) nemo_numa_collection_success)
          and on (instance) up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The monitor on {{ $labels.instance }} has stopped reporting.
          description: Check that the monitor runs, and that its disk has room.
