# Prometheus's rules for the metrics that the hooks write into textfile_dir.
groups:
  - name: gpuprof
    rules:
      - alert: JobLeavesGPUIdle
        expr: max by (cluster, jobid, host, uuid) (gpuprof_gpu_busy_ratio) < 0.01
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.jobid }} has left a card on {{ $labels.host }} idle for an hour"
      - alert: JobHasStoppedStepping
        # A card that waits in NCCL reads as busy, so only the steps tell.
        expr: >-
          max by (cluster, jobid) (changes(gpuprof_step_completed_total[15m])) == 0
          and on (cluster, jobid) gpuprof_finding{id="hang"}
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.jobid }} has hung; `gpuprof report --job {{ $labels.jobid }}` says where"
      - alert: GPUIsThrottled
        expr: max by (cluster, jobid, instance) (gpuprof_finding{id="throttled"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A card of job {{ $labels.jobid }} on {{ $labels.instance }} is throttled"
