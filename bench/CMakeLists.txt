find_package(Threads REQUIRED)
add_executable(falconet_peak EXCLUDE_FROM_ALL peak.cpp)
target_compile_options(falconet_peak PRIVATE -O2 -ffp-contract=fast)
target_link_libraries(falconet_peak PRIVATE Threads::Threads)

add_executable(falconet_microkernels EXCLUDE_FROM_ALL microkernels.cpp)
target_link_libraries(falconet_microkernels PRIVATE falconet_unhidden)
