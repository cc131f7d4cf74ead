#pragma once

/* Marks a function that the library being compiled exports, such as a plug-in's entry point. */
#if defined(_WIN32)
#define FALCONET_EXPORT __declspec(dllexport)
#else
#define FALCONET_EXPORT __attribute__((visibility("default")))
#endif

/* Marks what Falconet's shared library exports. Everything else in it is hidden. A program that
 * links the static library defines FALCONET_STATIC, as Falconet's CMake target does for it. */
#if defined(FALCONET_STATIC)
#define FALCONET_API
#elif defined(_WIN32) && !defined(FALCONET_EXPORTS)
#define FALCONET_API __declspec(dllimport)
#else
#define FALCONET_API FALCONET_EXPORT
#endif
