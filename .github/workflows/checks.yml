name: Checks
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: .ci/run

  docker:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: docker build -t bids-cnn .
      - name: Run the demo offline, read-only and as an unknown user
        run: |
          install -d -m 777 "$RUNNER_TEMP/out"
          docker run --rm --network none --read-only --user 54321 -v "$RUNNER_TEMP/out:/out" bids-cnn --demo /out/demo

  apptainer:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: eWaterCycle/setup-apptainer@v2
      - run: sudo apptainer build bids-cnn.sif singularity.def
      - run: sudo apptainer run --cleanenv --bind "$RUNNER_TEMP:/out" bids-cnn.sif --demo /out/demo
