# Compares with a report that is kept in the repository: gpuprof report --format json run >baseline.json
performance:
  tags: [gpu]
  script:
    - gpuprof run -o run -- python train.py --steps 500
    - gpuprof report --format html run >report.html
    - gpuprof check --format junit --limits limits.txt --baseline baseline.json run >junit.xml
  # "Cannot tell" is then a warning, and a slowdown still fails.
  allow_failure:
    exit_codes: 3
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: junit.xml
