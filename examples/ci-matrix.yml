# GitHub Actions. Each of four workers makes only its own goldens, runs only those tests, and checks them.
name: kernels
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}/4
    steps:
      - uses: actions/checkout@v4
      - run: pipx install ./tools/goldenctl # wherever your tree keeps it
      - run: cmake -B build && cmake --build build --target matmul_test
      - name: Make this shard's goldens
        run: |
          build/matmul_test --gtest_list_tests > tests.txt
          goldenctl gen --cases-from tests.txt --allow-unknown --shard "$SHARD"
      - name: Run this shard's kernels
        run: |
          goldenctl list --cases-from tests.txt --allow-unknown --shard "$SHARD" --json > cases.json
          echo "--gtest_filter=$(jq -r 'map(.name) | join(":")' cases.json)" > flags.txt
          build/matmul_test --gtest_flagfile=flags.txt
      - name: Check them
        run: goldenctl check out golden --shard "$SHARD" --junit report.xml --html report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report-${{ matrix.shard }}
          path: report.*
