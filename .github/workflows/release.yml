name: release
on:
  push:
    tags: ["v*"]
jobs:
  wheel:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      # The tests install three releases of PyTorch.
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make test-install
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
