/* AArch64 converts single float16 elements in hardware. Include this before kernel/real-inl.h. */
#pragma once

#ifdef __aarch64__
#define FROM_FLOAT16(half) BIT_CAST(__fp16, uint16_t, half)
#define TO_FLOAT16(value) BIT_CAST(uint16_t, __fp16, (__fp16)(value))
#endif
