set(RATEIO_SANITIZERS "" CACHE STRING "What -fsanitize= names. It needs Clang.")
if(RATEIO_SANITIZERS)
  # Under ASan, Abseil's tables would get another layout than they have in the packaged libraries.
  set(sanitizer_flags -fsanitize=${RATEIO_SANITIZERS} -fno-sanitize-recover=all -gline-tables-only
    -D_GLIBCXX_ASSERTIONS -DNDEBUG_SANITIZER)
  add_compile_options(${sanitizer_flags})
  add_link_options(-fsanitize=${RATEIO_SANITIZERS})
endif()

# The sanitizers' build is not optimised, which halves its time. These run long simulations.
function(optimise_under_sanitizers)
  if(RATEIO_SANITIZERS)
    foreach(target ${ARGN})
      # Clang would refuse the precompiled headers for their other level.
      target_compile_options(${target} PRIVATE -O1 "SHELL:-Xclang -fno-validate-pch")
    endforeach()
  endif()
endfunction()
