# Lets find_package(goldenctl CONFIG) load the module.
include("${CMAKE_CURRENT_LIST_DIR}/goldenctl.cmake")
