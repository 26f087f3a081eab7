/* Random choices, and buffers that lie against an inaccessible page or between canary bytes. */
#pragma once

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/backend.h"

enum { ARENA = 1 << 22, MARGIN = 64, CANARY = 0xa5 };

struct buffer {
    char *arena, *data;
    size_t size;
};

static void require(bool condition, const char *what); /* each test says what it was trying */

static size_t below(size_t limit) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (size_t)((uint64_t)state * limit >> 32);
}

static bool one_in(size_t count) { return below(count) == 0; }
static double noise(void) { return (double)below(1 << 24) * 0x1p-22 - 2; }

static char *map_between_guards(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *all = mmap(NULL, ARENA + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(all != MAP_FAILED && !mprotect(all + page, ARENA, PROT_READ | PROT_WRITE), "mmap");
    return all + page;
}

static size_t margin_before(const struct buffer *buffer) {
    return smaller(MARGIN, (size_t)(buffer->data - buffer->arena));
}

static size_t margin_after(const struct buffer *buffer) {
    return smaller(MARGIN, (size_t)(buffer->arena + ARENA - buffer->data) - buffer->size);
}

static bool all_canaries(const char *bytes, size_t count) {
    return !count || (*bytes == (char)CANARY && !memcmp(bytes, bytes + 1, count - 1));
}

static void check_margins(const struct buffer *buffer) {
    require(all_canaries(buffer->data - margin_before(buffer), margin_before(buffer)) &&
                all_canaries(buffer->data + buffer->size, margin_after(buffer)),
            "stray write");
}

/* The buffer is filled with canaries too. */
static char *place(struct buffer *buffer, size_t size) {
    require(size <= ARENA - 32, "too large a buffer");
    size_t offsets[] = {0, ARENA - size, ARENA - size, below(32)};
    if (!buffer->arena) buffer->arena = map_between_guards();
    buffer->size = size;
    buffer->data = buffer->arena + offsets[below(4)];
    memset(buffer->data - margin_before(buffer), CANARY,
           margin_before(buffer) + size + margin_after(buffer));
    return buffer->data;
}
