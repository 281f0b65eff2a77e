# Puts the files of web/ into the binary, as src/api/dashboard/files.h declares them. The build runs
# this same file as a script to write their source.
if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB names RELATIVE ${folder} ${folder}/[!.]*[!~])
  set(rows "")
  foreach(name IN LISTS names)
    file(READ ${folder}/${name} bytes HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" bytes "${bytes}")
    string(APPEND rows "      {\"${name}\", \"${bytes}\"sv},\n")
  endforeach()
  file(WRITE ${output} "#include \"api/dashboard/files.h\"

std::span<const rateio::api::dashboard::File> rateio::api::dashboard::files() {
  using namespace std::literals;
  static constexpr File kFiles[] = {
${rows}  };
  return kFiles;
}
")
  return()
endif()

# Editors' hidden files and backups are left out.
file(GLOB web_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/[!.]*[!~])
add_custom_command(OUTPUT ${generated}/web_files.cc DEPENDS ${web_files} ${CMAKE_CURRENT_LIST_FILE}
  COMMAND ${CMAKE_COMMAND} -Dfolder=${PROJECT_SOURCE_DIR}/web -Doutput=${generated}/web_files.cc
          -P ${CMAKE_CURRENT_LIST_FILE})
target_sources(rateio_api PRIVATE ${generated}/web_files.cc)
