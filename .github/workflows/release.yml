# Builds what a release offers: the wheels, the sdist, the static command, and Windows's and macOS's
# libraries. It tests each, and keeps them as artifacts. It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    container: debian:12
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: wheels-x86_64, path: dist}
          - {target: wheels-aarch64, path: dist/*.whl}
          - {target: musl, path: falconet-musl.tar.gz}
          - {target: windows, path: build-windows/install}
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git make
      - uses: actions/checkout@v4
      # The container's root doesn't own the checkout, and git refuses such a folder by default.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        if: startsWith(matrix.target, 'wheels')
      # An empty DOWNLOADS takes the pinned releases from their own sites.
      - run: make test-${{ matrix.target }} DOWNLOADS= SHARDS=1
      # An artifact keeps neither permissions nor symbolic links, so a tar file carries them.
      - run: tar -czf falconet-musl.tar.gz -C build-musl/install .
        if: matrix.target == 'musl'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ${{ matrix.path }}
          if-no-files-found: error

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: |
          cmake -S . -B build -DFALCONET_DEPENDENCIES=pinned -DCMAKE_OSX_DEPLOYMENT_TARGET=13.3
          cmake --build build -j 3
          cmake --install build --prefix install --strip
          install/bin/falconet run examples/fashion/model.onnx -i examples/fashion/boot.png
          tar -czf falconet-macos.tar.gz -C install .
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: falconet-macos.tar.gz
          if-no-files-found: error
