/* What Python calls through cffi, which reads this file: so it holds plain declarations only. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Runs a call, which is the bytes that bind() or prepare() returned. Returns an armnorm_status. */
int armnorm_python_run(const char *call);

/* The same on an OpenMP team of this size, in place of the pool, given the address of
 * GOMP_parallel. If that is 0, at most `size` threads of the pool do the work. */
int armnorm_python_run_on_openmp(const char *call, uintptr_t parallel, unsigned size);

/* Completes the module with this id(). It adds the functions that take Python objects, which cffi
 * cannot pass. Returns 0 on success. */
int armnorm_complete_module(uintptr_t module);

/* The backends that this CPU can run, by index, fastest first. The name is NULL past the last. */
const char *armnorm_backend_name(size_t index);
const char *armnorm_current_backend_name(void);
void armnorm_use_backend(size_t index);
const char *armnorm_why_no_neon(void);

size_t armnorm_usable_cpus(void); /* the CPUs that the pool may use when this thread calls */
size_t armnorm_get_threads(void);
void armnorm_set_threads(size_t threads);

/* For armnorm/_onnxruntime/library.py. csrc/onnxruntime/node.h describes them. */
void armnorm_choose_domains(unsigned domains);
void armnorm_count_nodes(char *text, size_t size);
