cmake_minimum_required(VERSION 4.4)
project(close_pairs LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

add_library(close_pairs src/close_pairs.cpp)
target_include_directories(close_pairs PUBLIC include)

add_executable(bench bench.cpp)
target_link_libraries(bench PRIVATE close_pairs)

enable_testing()
add_executable(close_pairs_test tests/close_pairs_test.cpp)
target_link_libraries(close_pairs_test PRIVATE close_pairs)
add_test(NAME close_pairs COMMAND close_pairs_test)
