cmake_minimum_required(VERSION 3.16)
project(greeting C CXX)
find_package(faultline 0.1 REQUIRED)
enable_testing()

add_library(greeting greeting.cc)
target_link_libraries(greeting PUBLIC faultline::transport)

faultline_add_matrix(greeting_faults SOURCES greeting_faults.cc LIBRARIES greeting
                     DEPTH 1 MAX_SINGLES 100 SEEDS 10)

add_executable(devices devices.c)
target_link_libraries(devices PRIVATE faultline::ibverbs)
add_test(NAME devices COMMAND devices)
set_tests_properties(devices PROPERTIES PASS_REGULAR_EXPRESSION "^sim0")

add_executable(listener listener.c)
target_link_libraries(listener PRIVATE faultline::rdmacm)
add_test(NAME listener COMMAND listener)

add_library(old_paths OBJECT old_paths.cc)
target_include_directories(old_paths PRIVATE own)
target_link_libraries(old_paths PRIVATE faultline::testing)

# ../run writes a header that does not compile at the path of each public one.
target_include_directories(greeting PUBLIC poison)
