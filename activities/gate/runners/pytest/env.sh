# For a pytest that the hook does not reach, which must then print its tests' names. The hook takes these out again.
export DROVER_PYTEST_FLAGS=" -rfEp -o verbosity_test_cases=1"
export PYTEST_ADDOPTS="$PYTEST_ADDOPTS$DROVER_PYTEST_FLAGS"
