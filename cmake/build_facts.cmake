# add_build_facts(TARGET) defines what cli/about.h declares. Each build runs this same file as a
# script, which leaves its output alone unless the commit has changed.
if(CMAKE_SCRIPT_MODE_FILE)
  # A package or an image is built from a copy with no history, and is told.
  set(commit "$ENV{RATEIO_COMMIT}")
  if(NOT commit)
    execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/../scripts/commit.sh
      OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  if(NOT commit MATCHES "^[-+._A-Za-z0-9]+$")
    message(FATAL_ERROR "RATEIO_COMMIT must be a commit's hash or name, not \"${commit}\"")
  endif()
  file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[
#include "cli/about.h"

rateio::cli::BuildFacts rateio::cli::build_facts() {
  return {.commit = "@commit@", .llama_release = "@llama_release@"};
}
]])
  return()
endif()

function(add_build_facts target)
  # libllama does not know its own release.
  file(GLOB record ${llama_prefix}/conda-meta/llama.cpp-*.json)
  string(REGEX MATCH "llama\\.cpp-([0-9]+)-[^/]*$" ignored "${record}")
  set(output ${generated}/build_facts.cc)
  add_custom_target(build_facts BYPRODUCTS ${output} VERBATIM COMMENT "Reading the commit"
    COMMAND ${CMAKE_COMMAND} -Doutput=${output} -Dllama_release=${CMAKE_MATCH_1}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${output})
endfunction()
