# goldenctl for CMake 3.18 or later. docs/cmake.md describes both functions.
#
#   goldenctl_add_goldens(<target> [CATALOG <file>] [SCRIPTS <dir>...] [OUTPUT <dir>]
#                         [PATTERNS <filter>...] [OPTIONS <option of gen>...])
#   goldenctl_add_check(<test> GOLDENS <target> COMMAND <kernel> [<argument>...]
#                       [PATTERNS <filter>...] [OPTIONS <option of check>...])
#
# The target goldenctl::dump provides goldenctl_dump.h.

find_program(GOLDENCTL_EXECUTABLE goldenctl REQUIRED)

if(NOT TARGET goldenctl::dump)
  add_library(goldenctl::dump INTERFACE IMPORTED)
  target_include_directories(goldenctl::dump INTERFACE "${CMAKE_CURRENT_LIST_DIR}")
  target_compile_features(goldenctl::dump INTERFACE cxx_std_17)
endif()

function(goldenctl_add_goldens target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "CATALOG;OUTPUT" "SCRIPTS;PATTERNS;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR NOT (arg_CATALOG OR arg_SCRIPTS))
    message(FATAL_ERROR "goldenctl_add_goldens(${target}) needs CATALOG or SCRIPTS, and nothing it does not know")
  endif()
  if(NOT arg_OUTPUT)
    set(arg_OUTPUT golden)
  endif()
  get_filename_component(output "${arg_OUTPUT}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  set(sources "")
  if(arg_CATALOG)
    get_filename_component(catalog "${arg_CATALOG}" ABSOLUTE)
    list(APPEND sources "--catalog=${catalog}")
  endif()
  foreach(folder IN LISTS arg_SCRIPTS)
    get_filename_component(folder "${folder}" ABSOLUTE)
    list(APPEND sources "--path=${folder}")
  endforeach()
  list(TRANSFORM arg_PATTERNS PREPEND "--cases=")
  # It runs on every build, since gen itself knows what is stale.
  add_custom_target(${target} ALL
    COMMAND "${GOLDENCTL_EXECUTABLE}" gen "--output=${output}" ${sources} ${arg_PATTERNS} ${arg_OPTIONS}
    COMMENT "Generating the goldens of ${target}"
    VERBATIM)
  set_target_properties(${target} PROPERTIES GOLDENCTL_OUTPUT "${output}" GOLDENCTL_PATTERNS "${arg_PATTERNS}")
endfunction()

# The items of the named lists as CMake source text, each in brackets so that nothing in it is interpreted.
function(_goldenctl_quote result)
  set(text "")
  foreach(argument IN LISTS ${ARGN})
    if(text STREQUAL "" AND result STREQUAL "kernel" AND TARGET "${argument}")
      set(argument "$<TARGET_FILE:${argument}>")
    endif()
    string(APPEND text " [====[${argument}]====]")
  endforeach()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

function(goldenctl_add_check test)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "GOLDENS" "COMMAND;PATTERNS;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_COMMAND OR NOT TARGET "${arg_GOLDENS}")
    message(FATAL_ERROR "goldenctl_add_check(${test}) needs GOLDENS, a target of goldenctl_add_goldens, and COMMAND")
  endif()
  get_target_property(golden ${arg_GOLDENS} GOLDENCTL_OUTPUT)
  list(TRANSFORM arg_PATTERNS PREPEND "--cases=")
  if(NOT arg_PATTERNS)
    get_property(arg_PATTERNS TARGET ${arg_GOLDENS} PROPERTY GOLDENCTL_PATTERNS)
  endif()
  # The dumps get a folder of their own, so emptying it can cost nobody a file.
  string(MAKE_C_IDENTIFIER "${test}" folder)
  string(MD5 digest "${test}")
  string(SUBSTRING "${digest}" 0 6 digest)
  set(home "${CMAKE_CURRENT_BINARY_DIR}/goldenctl/${folder}_${digest}")
  set(out "${home}/out")
  _goldenctl_quote(out out)
  _goldenctl_quote(golden golden)
  _goldenctl_quote(kernel arg_COMMAND)
  _goldenctl_quote(goldenctl GOLDENCTL_EXECUTABLE)
  _goldenctl_quote(options arg_PATTERNS arg_OPTIONS)
  file(GENERATE OUTPUT "${home}/run$<CONFIG>.cmake" CONTENT "\
file(REMOVE_RECURSE ${out})
file(MAKE_DIRECTORY ${out})
set(ENV{GOLDENCTL_OUT} ${out})
set(ENV{GOLDENCTL_GOLDEN} ${golden})
set(ENV{TILE_FWK_STEST_GOLDEN_PATH} ${golden})
execute_process(COMMAND ${kernel} RESULT_VARIABLE kernel)
execute_process(COMMAND ${goldenctl} check ${out} ${golden} ${options} RESULT_VARIABLE check)
if(NOT kernel EQUAL 0 OR NOT check EQUAL 0)
  message(FATAL_ERROR \"the kernel ended with: \${kernel}; goldenctl check ended with: \${check}\")
endif()
")
  add_test(NAME "${test}" COMMAND "${CMAKE_COMMAND}" -P "${home}/run$<CONFIG>.cmake")
endfunction()
