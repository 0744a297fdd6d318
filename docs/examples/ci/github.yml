# Profiles a pull request and its base on the same runner, which has gpuprof and the job's own dependencies.
name: performance
on: pull_request

jobs:
  check:
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
      - run: gpuprof run -o "$RUNNER_TEMP/base" -- python train.py --steps 500
      - uses: actions/checkout@v4
      - run: gpuprof run -o "$RUNNER_TEMP/run" -- python train.py --steps 500
      - run: gpuprof check --format markdown --limits limits.txt --baseline "$RUNNER_TEMP/base" "$RUNNER_TEMP/run" >>"$GITHUB_STEP_SUMMARY"
      - if: failure()
        run: gpuprof diff --format markdown "$RUNNER_TEMP/base" "$RUNNER_TEMP/run" >>"$GITHUB_STEP_SUMMARY"
