# embed(TARGET HEADER PATTERN) puts the files that match into the binary. HEADER declares them as
# `files()`, in the namespace of its folder. The build runs this same file as a script to write
# their source.
if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB paths ${pattern})
  set(rows "")
  foreach(path IN LISTS paths)
    cmake_path(GET path FILENAME name)
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" bytes "${bytes}")
    string(APPEND rows "      {\"${name}\", \"${bytes}\"sv},\n")
  endforeach()
  cmake_path(GET header PARENT_PATH folder)
  string(REPLACE "/" "::" space "rateio/${folder}")
  file(WRITE ${output} "#include \"${header}\"

std::span<const rateio::EmbeddedFile> ${space}::files() {
  using namespace std::literals;
  static constexpr EmbeddedFile kFiles[] = {
${rows}  };
  return kFiles;
}
")
  return()
endif()

function(embed target header pattern)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  set(output ${generated}/${target}_files.cc)
  add_custom_command(OUTPUT ${output} DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE} VERBATIM
    COMMAND ${CMAKE_COMMAND} -Dheader=${header} -Dpattern=${pattern} -Doutput=${output}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${output})
endfunction()
