# For `promtool test rules`. Job 1 has each trouble, and job 2 none.
rule_files: [../../../docs/examples/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gpuprof_gpu_busy_ratio{jobid="1", host="n1"}', values: 0x70}
      - {series: 'gpuprof_gpu_busy_ratio{jobid="2", host="n1"}', values: 0x50 1x20}
      - {series: 'gpuprof_step_completed_total{jobid="1"}', values: 9x70}
      - {series: 'gpuprof_step_completed_total{jobid="2"}', values: 9+1x70}
      - {series: 'gpuprof_finding{jobid="1", id="hang"}', values: 1x70}
      - {series: 'gpuprof_finding{jobid="2", id="hang"}', values: 1x70}
      - {series: 'gpuprof_finding{jobid="1", id="throttled", instance="n1"}', values: 1x70}
    alert_rule_test:
      - alertname: JobLeavesGPUIdle
        eval_time: 65m
        exp_alerts:
          - exp_labels: {jobid: "1", host: n1, severity: warning}
            exp_annotations: {summary: Job 1 has left a card on n1 idle for an hour}
      - alertname: JobHasStoppedStepping
        eval_time: 65m
        exp_alerts:
          - exp_labels: {jobid: "1", severity: critical}
            exp_annotations: {summary: "Job 1 has hung; `gpuprof report --job 1` says where"}
      - alertname: GPUIsThrottled
        eval_time: 65m
        exp_alerts:
          - exp_labels: {jobid: "1", instance: n1, severity: warning}
            exp_annotations: {summary: A card of job 1 on n1 is throttled}
