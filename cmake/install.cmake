# What `cmake --install` lays out. The libraries stay where they were found.
set_target_properties(rateio PROPERTIES INSTALL_RPATH ${CMAKE_PREFIX_PATH}/lib)
install(TARGETS rateio DESTINATION bin)

# `rateio demo` finds its files from the program, so a build folder has them in the same place.
set(demo ${PROJECT_SOURCE_DIR}/examples/demo)
install(DIRECTORY ${demo} DESTINATION share/rateio
  FILES_MATCHING PATTERN *.py PATTERN *.yaml PATTERN __pycache__ EXCLUDE)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/share/rateio)
file(CREATE_LINK ${demo} ${CMAKE_BINARY_DIR}/share/rateio/demo SYMBOLIC)

function(install_completion shell folder name)
  set(script ${CMAKE_BINARY_DIR}/share/completion.${shell})
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:rateio>\" completion ${shell}
    OUTPUT_FILE \"${script}\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${script} DESTINATION ${folder} RENAME ${name})
endfunction()
install_completion(bash share/bash-completion/completions rateio)
install_completion(zsh share/zsh/site-functions _rateio)
install_completion(fish share/fish/vendor_completions.d rateio.fish)

install(FILES deploy/systemd/rateio.service DESTINATION lib/systemd/system)
install(DIRECTORY deploy/grafana deploy/prometheus DESTINATION share/rateio
  PATTERN *_test.yml EXCLUDE)
install(FILES LICENSE README.md DESTINATION share/doc/rateio)
install(DIRECTORY docs DESTINATION share/doc/rateio)
