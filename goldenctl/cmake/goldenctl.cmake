# goldenctl for CMake 3.18 or later. docs/cpp.md and docs/scripts.md describe the functions.
#
#   goldenctl_add_goldens(<target> [CATALOG <file>] [SCRIPTS <dir>...] [OUTPUT <dir>]
#                         [PATTERNS <filter>...] [OPTIONS <option of gen>...])
#   goldenctl_add_recording(<target> SCRIPT <file> [<argument>...] [FOLDERS <dir>...])
#   goldenctl_add_check(<test> GOLDENS <target> COMMAND <kernel> [<argument>...] [WORKING_DIRECTORY <dir>]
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

# A folder that belongs to one target or test, so emptying it can cost nobody a file.
function(_goldenctl_home result name)
  string(MAKE_C_IDENTIFIER "${name}" folder)
  string(MD5 digest "${name}")
  string(SUBSTRING "${digest}" 0 6 digest)
  set(${result} "${CMAKE_CURRENT_BINARY_DIR}/goldenctl/${folder}_${digest}" PARENT_SCOPE)
endfunction()

function(goldenctl_add_recording target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SCRIPT;FOLDERS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SCRIPT)
    message(FATAL_ERROR "goldenctl_add_recording(${target}) needs SCRIPT, and nothing it does not know")
  endif()
  list(POP_FRONT arg_SCRIPT script)
  get_filename_component(script "${script}" ABSOLUTE)
  _goldenctl_home(home "${target}")
  set(output "${home}/recorded")
  list(TRANSFORM arg_FOLDERS PREPEND "${output}/")
  # It runs on every build, since nothing says what a script reads.
  add_custom_target(${target} ALL
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "${output}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${output}" ${arg_FOLDERS}
    COMMAND "${CMAKE_COMMAND}" -E chdir "${output}" "${GOLDENCTL_EXECUTABLE}" record "${script}" ${arg_SCRIPT}
    COMMENT "Recording the goldens of ${target}"
    VERBATIM)
  set_target_properties(${target} PROPERTIES GOLDENCTL_OUTPUT "${output}" GOLDENCTL_IS_RECORDED TRUE)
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
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "GOLDENS;WORKING_DIRECTORY" "COMMAND;PATTERNS;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_COMMAND OR NOT TARGET "${arg_GOLDENS}")
    message(FATAL_ERROR "goldenctl_add_check(${test}) needs COMMAND, and GOLDENS, "
                        "a target of goldenctl_add_goldens or goldenctl_add_recording")
  endif()
  if(IS_ABSOLUTE "${arg_WORKING_DIRECTORY}" OR "/${arg_WORKING_DIRECTORY}/" MATCHES "/\\.\\./")
    message(FATAL_ERROR "goldenctl_add_check(${test}): WORKING_DIRECTORY must be a relative path without ..")
  endif()
  get_target_property(golden ${arg_GOLDENS} GOLDENCTL_OUTPUT)
  get_target_property(is_recorded ${arg_GOLDENS} GOLDENCTL_IS_RECORDED)
  list(TRANSFORM arg_PATTERNS PREPEND "--cases=")
  if(NOT arg_PATTERNS)
    get_property(arg_PATTERNS TARGET ${arg_GOLDENS} PROPERTY GOLDENCTL_PATTERNS)
  endif()
  _goldenctl_home(home "${test}")
  set(out "${home}/out")
  set(work "${out}/${arg_WORKING_DIRECTORY}")
  set(inputs "${golden}/${arg_WORKING_DIRECTORY}/input")
  set(copied "${golden}/")
  foreach(path out golden work inputs copied)
    _goldenctl_quote(${path} ${path})
  endforeach()
  _goldenctl_quote(kernel arg_COMMAND)
  _goldenctl_quote(goldenctl GOLDENCTL_EXECUTABLE)
  _goldenctl_quote(options arg_PATTERNS arg_OPTIONS)
  set(preparation "")
  set(place "")
  set(folders "${out} ${golden}")
  if(is_recorded)
    # The kernel dumps beside the goldens. It gets a fresh copy of them, so that no earlier dump can pass for it.
    set(preparation "file(COPY ${copied} DESTINATION ${out})\nfile(MAKE_DIRECTORY ${work})")
    set(place "WORKING_DIRECTORY ${work}")
    set(golden "${out}")
    set(folders "${out}")
  elseif(arg_WORKING_DIRECTORY)
    # A host program of the classic layout reads ./input and writes to ./output.
    set(preparation "set(work ${work})\nfile(MAKE_DIRECTORY \"\${work}/output\")\nfile(COPY ${inputs} DESTINATION ${work})")
    set(place "WORKING_DIRECTORY ${work}")
  endif()
  file(GENERATE OUTPUT "${home}/run$<CONFIG>.cmake" CONTENT "\
file(REMOVE_RECURSE ${out})
file(MAKE_DIRECTORY ${out})
${preparation}
set(ENV{GOLDENCTL_OUT} ${out})
set(ENV{GOLDENCTL_GOLDEN} ${golden})
set(ENV{TILE_FWK_STEST_GOLDEN_PATH} ${golden})
execute_process(COMMAND ${kernel} ${place} RESULT_VARIABLE kernel)
execute_process(COMMAND ${goldenctl} check ${folders} ${options} RESULT_VARIABLE check)
if(NOT kernel EQUAL 0 OR NOT check EQUAL 0)
  message(FATAL_ERROR \"the kernel ended with: \${kernel}; goldenctl check ended with: \${check}\")
endif()
")
  add_test(NAME "${test}" COMMAND "${CMAKE_COMMAND}" -P "${home}/run$<CONFIG>.cmake")
endfunction()
