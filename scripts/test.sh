# shellcheck shell=bash
# What `./run test` runs, and in which order. Sourced by ./run, from the root of the checkout.

# The process group of each part that runs in the background, by its name.
declare -A parts=()

# begin NAME COMMAND runs a line of shell, which may use this file's functions, in a session of its own.
begin() {
  setsid bash -c "source scripts/test.sh; $2" >"build/$1.log" 2>&1 </dev/null &
  parts[$1]=$!
}

# Waits for a part, prints its output, and returns its status.
await() {
  local status=0
  say "$2"
  wait "${parts[$1]}" || status=$?
  unset "parts[$1]"
  cat "build/$1.log"
  return "$status"
}

end_parts() {
  local group
  for group in "${parts[@]}"; do kill -- "-$group" 2>/dev/null || true; done
}

# Runs a command of a part's in the time that the tests leave idle.
idly() {
  local status=0
  # Some kernels share time between sessions first, and each server under test has its own.
  echo 19 2>/dev/null >/proc/self/autogroup || true
  # With huge pages, Clang takes far fewer page faults.
  GLIBC_TUNABLES=glibc.malloc.hugetlb=1 chrt --idle 0 "$@" || status=$?
  echo 0 2>/dev/null >/proc/self/autogroup || true
  return "$status"
}

# The end-to-end tests mostly wait, so the compilers work beside them.
test_all() {
  local failed=()
  # These download while the cores compile. The tests wait for them, and report their failure.
  scripts/kubernetes.sh >/dev/null 2>&1 &
  scripts/chromium.sh >/dev/null 2>&1 &
  enter_environment release
  scripts/promtool.sh >/dev/null 2>&1 &
  scripts/kserve_clients.sh >/dev/null 2>&1 &
  scripts/sentence_transformers.sh >/dev/null 2>&1 &
  enter_python_packages tests >/dev/null 2>&1 &
  build release all standard_headers_for_clang
  enter_python_packages tests

  trap end_parts EXIT
  begin lint 'idly python scripts/lint.py'
  begin unit-tests 'idly ./run build --sanitize unit_tests && ctest --preset sanitize'
  begin cluster-tests 'python -m pytest tests/kube'
  say "Running the end-to-end tests"
  python -m pytest --ignore tests/kube || failed+=("the end-to-end tests")
  await cluster-tests "The cluster's tests" || failed+=("the cluster's tests")
  await lint "Format, lint and layering" || failed+=("the checks")
  await unit-tests "The unit tests and the fuzzers' corpus, under ASan and UBSan" ||
    failed+=("the unit tests")
  [[ ${#failed[@]} == 0 ]] || die "failed: $(printf '%s, ' "${failed[@]}" | sed 's/, $//')"
}

test_node() {
  [[ $EUID == 0 ]] || die "./run test --node starts a real kubelet, which needs root; use sudo"
  # There is no network where they run.
  scripts/kubernetes.sh >/dev/null
  scripts/containerd.sh >/dev/null
  build release rateio stand_in_nvml stand_in_mps
  enter_python_packages tests
  say "Running the tests of a real node"
  exec scripts/private_node.sh python -m pytest -o testpaths=tests/node "$@"
}
