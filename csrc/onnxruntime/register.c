/* What registering the library does to a session's options.
 *
 * A program that registers it by hand chooses the nodes with the options' entry armnorm.nodes,
 * which docs/onnxruntime.md describes. armnorm's Python package chooses them for each model. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "onnxruntime/node.h"

enum { MAX_ENTRY = 8192 + 1 }; /* ONNX Runtime's limit on a value */

/* The value is left as it is if the options have no such entry. */
static bool read_entry(const ort_api *api, const ort_options *options, const char *key,
                       char value[MAX_ENTRY]) {
    return succeeded(api, api->GetSessionConfigEntry(options, key, value, &(size_t){MAX_ENTRY}));
}

/* Domains are never released, so all options share them. They belong to the runtime that made them,
 * and a process may hold a second one. Two threads may both make a domain, which does no harm. */
static ort_status shared_domain(struct runtime runtime, enum domain domain, ort_domain **result) {
    static const ort_api *_Atomic owner;
    static ort_domain *_Atomic domains[DOMAINS];
    const ort_api *api = runtime.api, *first = NULL;
    bool is_owner = atomic_compare_exchange_strong(&owner, &first, api) || first == api;
    if (is_owner && (*result = domains[domain])) return NULL;
    ORT_TRY(armnorm_create_domain(runtime, domain, result));
    if (is_owner) domains[domain] = *result;
    return NULL;
}

static ort_status add_domain(struct runtime runtime, ort_options *options, enum domain domain) {
    ort_domain *operators;
    ORT_TRY(shared_domain(runtime, domain, &operators));
    return runtime.api->AddCustomOpDomain(options, operators);
}

/* ONNX Runtime refuses options that hold a domain twice, so an entry marks the options that have
 * it. A session's copy of the options keeps their entries but loses their domains. The mark is
 * therefore the options' address, which a copy does not share. A copy gets its mark under a new
 * key, because ONNX Runtime logs a warning when an entry is overwritten. */
static ort_status add_domain_once(struct runtime runtime, ort_options *options,
                                  enum domain domain) {
    const ort_api *api = runtime.api;
    char key[64], address[32], last_mark[MAX_ENTRY] = "";
    unsigned marks = 0;
    do snprintf(key, sizeof key, "armnorm.registered.%d.%u", (int)domain, marks++);
    while (read_entry(api, options, key, last_mark));
    snprintf(address, sizeof address, "%p", (void *)options);
    if (strcmp(last_mark, address) == 0) return NULL;

    ORT_TRY(add_domain(runtime, options, domain));
    return api->AddSessionConfigEntry(options, key, address);
}

/* This fusion would turn an Add and a norm into a node of com.microsoft, which is not served. */
static ort_status disable_skip_fusion(const ort_api *api, ort_options *options) {
    static const char KEY[] = "optimization.disable_specified_optimizers";
    char before[MAX_ENTRY] = "", list[MAX_ENTRY + 32];
    read_entry(api, options, KEY, before);
    snprintf(list, sizeof list, ";%s;", before);
    if (strstr(list, ";SkipLayerNormFusion;")) return NULL;
    snprintf(list, sizeof list, "%s%sSkipLayerNormFusion", before, *before ? ";" : "");
    return api->AddSessionConfigEntry(options, KEY, list);
}

static ort_status register_by_hand(struct runtime runtime, ort_options *options) {
    const ort_api *api = runtime.api;
    char text[MAX_ENTRY] = "standard";
    read_entry(api, options, "armnorm.nodes", text);
    bool is_own = strcmp(text, "own") == 0, is_all = strcmp(text, "all") == 0;
    if (!is_own && !is_all && strcmp(text, "standard") != 0)
        return api->CreateStatus(ORT_INVALID_ARGUMENT,
                                 "armnorm.nodes must be own, standard or all");

    ORT_TRY(add_domain_once(runtime, options, OWN_DOMAIN));
    if (is_own) return NULL;
    ORT_TRY(add_domain_once(runtime, options, ONNX_DOMAIN));
    /* With com.microsoft registered, a model that does not import that domain is taken to import
     * version 1000 of it, and fails at its first fusion. So it must be asked for. */
    return is_all ? add_domain_once(runtime, options, MICROSOFT_DOMAIN)
                  : disable_skip_fusion(api, options);
}

static _Thread_local unsigned chosen_domains;

void armnorm_choose_domains(unsigned domains) { chosen_domains = domains; }

/* ONNX Runtime looks this name up in a library that it is asked to register. */
ARMNORM_API ort_status RegisterCustomOps(ort_options *options, const ort_api_base *base) {
    /* Asking for an interface that is too new prints an error, so the release is read first. */
    const char *version = base->GetVersionString();
    int release = strncmp(version, "1.", 2) == 0 ? atoi(version + 2) : INT_MAX;
    if (release < ORT_OLDEST)
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "armnorm needs a newer ONNX Runtime");
    const ort_api *api = base->GetApi(release < ORT_LENDS_SHAPES ? ORT_OLDEST : ORT_LENDS_SHAPES);
    struct runtime runtime = {api, release};

    if (!chosen_domains) return register_by_hand(runtime, options);
    if (chosen_domains == 1u << OWN_DOMAIN) return add_domain_once(runtime, options, OWN_DOMAIN);

    /* The package overrides built-in operators only in a new copy of the options. */
    for (enum domain domain = 0; domain < DOMAINS; domain++)
        if (chosen_domains >> domain & 1) ORT_TRY(add_domain(runtime, options, domain));
    return NULL;
}
