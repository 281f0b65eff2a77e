# shellcheck shell=bash
# For test tools that conda-forge lacks. It needs no root, and installs nothing on the system.

# unpack_debian FOLDER APT-COMMAND... puts the packages that the command downloads in FOLDER/root.
unpack_debian() (
  local folder=$1
  shift
  type -P apt-get dpkg-deb >/dev/null || return
  rm -rf "$folder"
  mkdir -p "$folder"/{root,apt/{lists,archives}/partial}
  cd "$folder/apt" || return
  # The machine's own settings and sources, with lists and downloads of our own, and without the
  # hooks that would refresh its caches.
  printf '#clear %s;\n' APT::Update::Post-Invoke{,-Success} >conf
  local apt=(apt-get -qq -c conf -o Debug::NoLocking=true -o Acquire::Retries=3
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
  "${apt[@]}" update && "${apt[@]}" "$@" &&
    find . -name '*.deb' -print0 | xargs -0 -P "$(nproc)" -I {} dpkg-deb --extract {} ../root &&
    rm -rf "$folder/apt"
)
