# The fuzzer's code is in every build with tests, so that clang-tidy finds it. `make fuzz` links it.
set(readers exif file frames idx image npy npz npz_rows numbers zip
    codecs/bmp codecs/jpeg codecs/png codecs/webp)
list(TRANSFORM readers REPLACE ".+" "${PROJECT_SOURCE_DIR}/cli/files/\\0.cpp")
add_executable(falconet_fuzz EXCLUDE_FROM_ALL fuzzer.cpp ${readers}
               ${PROJECT_SOURCE_DIR}/cli/message.cpp ${PROJECT_SOURCE_DIR}/cli/visible_text.cpp
               ${PROJECT_SOURCE_DIR}/cli/utf8.cpp)
target_include_directories(falconet_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(falconet_fuzz PRIVATE falconet_unhidden zip z jpeg png16 webp)
target_link_options(falconet_fuzz PRIVATE -fsanitize=fuzzer)
