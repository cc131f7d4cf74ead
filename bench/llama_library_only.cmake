# llama-cpp-python always turns on llama.cpp's library for command-line tools. It is half of the
# build's files, and the package never loads it.
set(LLAMA_BUILD_COMMON OFF)
