cmake_minimum_required(VERSION 3.18)
project(matmul_example CXX)

option(PLANT_BUG "Skip the last, partial tile of K" OFF)

execute_process(COMMAND goldenctl --cmake-dir OUTPUT_VARIABLE goldenctl_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(goldenctl CONFIG REQUIRED)
find_package(GTest CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

add_executable(matmul_test matmul_test.cpp)
target_link_libraries(matmul_test PRIVATE goldenctl::dump GTest::gtest_main nlohmann_json::nlohmann_json)
target_compile_definitions(matmul_test PRIVATE PLANT_BUG=$<BOOL:${PLANT_BUG}>)

enable_testing()
goldenctl_add_goldens(goldens CATALOG cases.toml PATTERNS "Matmul.*")
goldenctl_add_check(matmul GOLDENS goldens COMMAND matmul_test OPTIONS --junit matmul.xml)
