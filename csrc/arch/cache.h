/* What the runtime assumes of the caches. */
#pragma once

/* The size of y from which a job is beyond the cache. x86-64 then writes around it, which only pays
 * past a large last level. ARM only prefetches, and a Raspberry Pi's last level is 0.5 to 2 MB. */
#ifdef __x86_64__
enum { CACHE_BYTES = 16 << 20 };
#else
enum { CACHE_BYTES = 1 << 20 };
#endif
