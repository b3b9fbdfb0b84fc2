# Shared by the scripts that test a build other than the one in python/myops.

environments=${ENVIRONMENTS:-$PWD/build/environments}
export OMP_WAIT_POLICY=passive

# make_environment <folder> <release of torch, or "newest"> <package>...
# One that is already there keeps its torch.
make_environment() {
  [ -x "$1/bin/python" ] || "${PYTHON:-python3}" -m venv "$1"
  "$1/bin/python" -m pip install --quiet "torch$([ "$2" = newest ] || echo "==$2.*")" "${@:3}"
}

enter_environment() {
  export PATH=$1/bin:$PATH
  export LDFLAGS="-L$1/lib -Wl,-rpath,$1/lib" # conda has its own libstdc++.
}

# stage <build folder> <CMake argument>...
# Builds for the CPU, puts the Python package together in that folder, and points Python at it.
stage() {
  local build=$1
  cmake -S . -B "$build" -G Ninja -DMYOPS_CUDA=0 -DMYOPS_BUILD_PYTHON=ON -DMYOPS_WERROR=ON "${@:2}"
  cmake --build "$build" --parallel "$(nproc)"
  rm -rf "$build/package"
  mkdir "$build/package"
  (cd python && git ls-files -co --exclude-standard -z | xargs -0 cp --parents -t "$build/package")
  cmake --install "$build" --prefix "$build/package/myops" >/dev/null
  # What pip would add, so that Dynamo finds the backend.
  mkdir "$build/package/myops-0.dist-info"
  echo "Name: myops" >"$build/package/myops-0.dist-info/METADATA"
  sed -n '/^\[project.entry-points/,/^$/{s/project.entry-points.//;s/"//g;p}' pyproject.toml \
    >"$build/package/myops-0.dist-info/entry_points.txt"
  export PYTHONPATH=$build/package
}
