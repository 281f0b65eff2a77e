# Read by this folder's own build, and by the main one so that clang-tidy sees the checks.
set(gpu_checks board_checks.cc main.cc memory_checks.cc neighbour.cc nvml_checks.cc
  priority_checks.cc)
list(TRANSFORM gpu_checks PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
