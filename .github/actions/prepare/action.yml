name: Prepare the runner
description: Makes room on the disk, and puts micromamba on PATH.
runs:
  using: composite
  steps:
    - name: Make room for the toolchain
      shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
    # The runner's own conda is slower, and has channels besides conda-forge.
    - name: Fetch micromamba
      shell: bash
      run: |
        source scripts/environment.sh
        fetch_micromamba "$RUNNER_TEMP/bin/micromamba"
        echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
