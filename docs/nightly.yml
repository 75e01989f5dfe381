name: Megatron nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
env:
  CASE: train
  PINNED: 0.19.0
  ACCEPTED: ""  # hashes, with spaces between them
jobs:
  history:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache/restore@v4
        with:
          path: data/local
          key: runs-${{ github.run_id }}
          restore-keys: runs-
      - run: realpath "$(env/setup.sh)" >> "$GITHUB_PATH"
      - name: Follow main
        run: |
          accepted=()
          for commit in $ACCEPTED; do accepted+=(--accept "$commit"); done
          stepdiff history "$CASE" --from "$PINNED" --to main --fail-over 5% \
            "${accepted[@]}" --report out | tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: data/local
          key: runs-${{ github.run_id }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: out
