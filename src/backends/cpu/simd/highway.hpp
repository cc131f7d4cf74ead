#pragma once

// Includes Highway for one instruction set, with settings that mean the same in each of its
// releases from 1.0.3 on. cpu.cmake names the set on x86-64 and for the generic kernels. On Arm,
// where the names of Highway's targets have changed their meaning, it follows from the compiler's
// own flags.

#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLE_PCLMUL_AES

#if defined(__aarch64__)
// A better target has a lower bit. This rules out SVE, whose vectors can't be members or elements.
#define HWY_DISABLED_TARGETS (HWY_NEON - 1)
#elif defined(FALCONET_ARMV7_NEON)
// Where Highway could detect the CPU, it would enable VFPv4, which a Cortex-A8 or A9 lacks. For
// that reason alone, its later releases refuse a build without VFPv4.
#define TOOLCHAIN_MISS_SYS_AUXV_H
#define HWY_BROKEN_TARGETS 0
#endif

#include <hwy/highway.h>
